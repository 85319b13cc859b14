#include "core/select/job.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 1 << 24 };

typedef struct {
  const char *name;
  const char *rank, *size, *local_rank, *local_size;
} Variables;

// Innermost first: srun or mpiexec may start torchrun, and a Slurm job may run mpiexec. MVAPICH
// also sets MPICH's variables.
static const Variables launchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK",
     "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", NULL},
};

// NULL for a variable that is empty, too.
static const char *value_of(const char *variable) {
  const char *text = variable ? getenv(variable) : NULL;
  return text && *text ? text : NULL;
}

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

static Status read_from(const Variables *from, Job *job) {
  *job = (Job){.name = from->name};
  TRY(read_number(from->local_rank, 0, &job->local_rank));
  TRY(read_number(from->local_size, 1, &job->local_size));
  TRY(read_number(from->size, 1, &job->size));
  job->rank = job->local_rank;
  // In its port mode, MPICH gives the rank another name and gives no size.
  if (strcmp(from->name, "MPICH") == 0) TRY(read_number("PMI_ID", 0, &job->rank));
  TRY(read_number(from->rank, 0, &job->rank));
  if (!from->local_size) {
    int node = 0;
    TRY(read_number("SLURM_NODEID", 0, &node));
    job->local_size = slurm_tasks_on(node);
  }
  if (job->size && job->rank >= job->size)
    return INVALID("%s is %d, but must be less than %s, which is %d. Correct or unset them",
                   from->rank, job->rank, from->size, job->size);
  return STATUS_OK;
}

Status job_read(Job *job) {
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
    const Variables *from = &launchers[i];
    if (!value_of(from->local_rank)) continue;
    TRY(read_from(from, job));
    // sbatch gives its lone script a local rank of 0 too, but no step.
    bool is_batch_script = !from->local_size && !job->size && job->local_rank == 0;
    if (!is_batch_script) return STATUS_OK;
  }
  *job = (Job){.size = 1, .local_size = 1};
  return STATUS_OK;
}
