#include "core/select/job.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_RANKS = 1 << 24 };

// Each number comes from the first of its variables that is set.
typedef const char *const Names[2];
typedef struct {
  const char *name;
  Names rank, size, local_rank, local_size;
} Variables;

// Innermost first: srun or mpiexec may start torchrun, and a Slurm job may run mpiexec or Flux.
// One that imitates another comes before it: jsrun sets Open MPI's variables too, MVAPICH sets
// MPICH's, and Slurm on a Cray sets those of PALS.
static const Variables launchers[] = {
    {"torchrun", {"RANK"}, {"WORLD_SIZE"}, {"LOCAL_RANK"}, {"LOCAL_WORLD_SIZE"}},
    {"jsrun",
     {"JSM_NAMESPACE_RANK"},
     {"JSM_NAMESPACE_SIZE"},
     {"JSM_NAMESPACE_LOCAL_RANK"},
     {"JSM_NAMESPACE_LOCAL_SIZE"}},
    {"Open MPI",
     {"OMPI_COMM_WORLD_RANK"},
     {"OMPI_COMM_WORLD_SIZE"},
     {"OMPI_COMM_WORLD_LOCAL_RANK"},
     {"OMPI_COMM_WORLD_LOCAL_SIZE"}},
    {"MVAPICH",
     {"MV2_COMM_WORLD_RANK"},
     {"MV2_COMM_WORLD_SIZE"},
     {"MV2_COMM_WORLD_LOCAL_RANK"},
     {"MV2_COMM_WORLD_LOCAL_SIZE"}},
    // Intel MPI too. In its port mode, MPICH gives the rank another name and gives no size.
    {"MPICH",
     {"PMI_RANK", "PMI_ID"},
     {"PMI_SIZE", "WORLD_SIZE"},
     {"MPI_LOCALRANKID"},
     {"MPI_LOCALNRANKS"}},
    {"Flux", {"FLUX_TASK_RANK", "PMI_RANK"}, {"FLUX_JOB_SIZE", "PMI_SIZE"}, {"FLUX_TASK_LOCAL_ID"}},
    {"Slurm", {"SLURM_PROCID"}, {"SLURM_STEP_NUM_TASKS"}, {"SLURM_LOCALID"}},
    // With PMIx it sets none of the PMI_ variables, and so gives no size.
    {"PALS",
     {"PALS_RANKID", "PMI_RANK"},
     {"PMI_SIZE", "WORLD_SIZE"},
     {"PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"},
     {"PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"}},
};

// NULL for a variable that is empty, too.
static const char *value_of(const char *variable) {
  const char *text = variable ? getenv(variable) : NULL;
  return text && *text ? text : NULL;
}

static const char *first_set(Names names) { return value_of(names[0]) ? names[0] : names[1]; }

// Leaves `number` alone if the variable is not set.
static Status read_number(const char *variable, int least, int *number) {
  const char *text = value_of(variable);
  if (!text) return STATUS_OK;
  char *end;
  long value = strtol(text, &end, 10);
  if (end == text || end[strspn(end, " \t\r\n")] || value < least || value > MAX_RANKS)
    return INVALID("%s is \"%.40s\", but must be a whole number from %d to %d. Correct or unset it",
                   variable, text, least, MAX_RANKS);
  *number = (int)value;
  return STATUS_OK;
}

// For a variable that is only evidence: 0 unless it is a number.
static long number_in(const char *variable) {
  const char *text = value_of(variable);
  return text ? strtol(text, NULL, 10) : 0;
}

// Slurm lists the tasks of each node in turn: "2(x3),1" is 2, 2, 2, 1.
static int slurm_tasks_on(long node) {
  char *list = getenv("SLURM_STEP_TASKS_PER_NODE");
  while (list && *list) {
    long tasks = strtol(list, &list, 10), nodes = 1;
    if (strncmp(list, "(x", 2) == 0) nodes = strtol(list + 2, &list, 10);
    if (tasks < 1 || tasks > MAX_RANKS || nodes < 1) break;
    if (node < nodes) return (int)tasks;
    node -= nodes;
    list += strspn(list, "),");
  }
  return 0;
}

static bool is_under(const Job *job, const char *name) { return strcmp(job->name, name) == 0; }

static Status read_from(const Variables *from, Job *job) {
  const char *rank = first_set(from->rank), *size = first_set(from->size);
  *job = (Job){.name = from->name};
  TRY(read_number(first_set(from->local_rank), 0, &job->local_rank));
  TRY(read_number(first_set(from->local_size), 1, &job->local_size));
  TRY(read_number(size, 1, &job->size));
  job->rank = job->local_rank;
  if (!value_of(rank)) rank = first_set(from->local_rank);
  TRY(read_number(rank, 0, &job->rank));
  if (is_under(job, "Flux") && number_in("FLUX_JOB_NNODES") == 1) job->local_size = job->size;
  if (is_under(job, "Slurm")) {
    int node = 0;
    TRY(read_number("SLURM_NODEID", 0, &node));
    job->local_size = slurm_tasks_on(node);
  }
  if (job->size && job->rank >= job->size)
    return INVALID("%s is %d, but must be less than %s, which is %d. Correct or unset them", rank,
                   job->rank, size, job->size);
  return STATUS_OK;
}

// In `srun -n4 --pty bash` the other three shells have ended. The variable alone does not show that
// case: `srun --pty luajit` sets it too, and steps started from such a shell inherit it. But only a
// command typed there has both a terminal and a process group of its own.
static bool is_typed_in_slurm_shell(const Job *job) {
  if (job->rank != 0 || !value_of("SLURM_PTY_PORT") || getpgrp() == getsid(0)) return false;
  int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (terminal >= 0) close(terminal);
  return terminal >= 0;
}

// Whether another launcher has started this process from inside the step's first task. Slurm's own
// PMI variables agree with the step.
static bool has_other_pmi(const Job *step) {
  const char *pmix = value_of("PMIX_NAMESPACE");
  return (pmix && strstr(pmix, "slurm.pmix.") != pmix) || number_in("PMI_RANK") != 0 ||
         (value_of("PMI_SIZE") && number_in("PMI_SIZE") != step->size);
}

// PMIx and PMI's port mode give no size, so even their first rank may be one of several.
static const char *find_stray(void) {
  if (value_of("RANK") && number_in("WORLD_SIZE") > 1) return "WORLD_SIZE";
  if (value_of("PMI_SIZE")) return number_in("PMI_SIZE") == 1 ? NULL : "PMI_SIZE";
  static const char *const ranks[] = {"PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID"};
  for (size_t i = 0; i < sizeof ranks / sizeof *ranks; i++)
    if (value_of(ranks[i])) return ranks[i];
  return NULL;
}

Status job_read(Job *job) {
  const Job alone = {.size = 1, .local_size = 1};
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
    if (!value_of(first_set(launchers[i].local_rank))) continue;
    TRY(read_from(&launchers[i], job));
    if (!is_under(job, "Slurm")) return STATUS_OK;
    // sbatch gives its lone script a local rank of 0 too, but no step.
    if (!job->size && job->local_rank == 0) continue;
    bool is_typed = is_typed_in_slurm_shell(job);
    if ((is_typed || job->size == 1) && has_other_pmi(job)) continue;
    if (is_typed) *job = alone;
    return STATUS_OK;
  }
  *job = alone;
  job->stray = find_stray();
  return STATUS_OK;
}

Status job_check_placed(const Job *job) {
  if (!job->stray) return STATUS_OK;
  return INVALID("%s is set, as in one rank of a job, but not LOCAL_RANK or any other launcher's "
                 "local rank. Set RANK, WORLD_SIZE and LOCAL_RANK as torchrun does (to 0, 1 and 0 "
                 "to run alone)",
                 job->stray);
}
