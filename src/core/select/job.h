// This process's place in a job started by torchrun, mpiexec, srun, flux run or jsrun.
#pragma once

#include "core/base/status.h"

// Ranks count from 0 here, as launchers count them. A size that the launcher does not give is 0.
typedef struct {
  const char *name; // NULL outside a job, where this is rank 0 of 1
  int rank, size;
  int local_rank, local_size; // on this machine
  const char *stray;          // with no name: a variable which shows that this is a job after all
} Job;

// Takes all four numbers from one launcher: the innermost, where several have left variables.
Status job_read(Job *job);

// Fails if this is one rank among several, and nothing tells which of its machine's it is.
Status job_check_placed(const Job *job);
