// NCCL's calls, for ranks that share a file in the simulated machine's folder. Its numbers are
// written out as nccl.h has them, and not taken from the product's declarations.
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/dtype.h"
#include "queue.h"

enum { MOST_RANKS = 8, MOST_BYTES = 1 << 21 };
enum { SUCCESS, CUDA_ERROR, INVALID_ARGUMENT = 4, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS };
enum { SUM, PROD, MAX, MIN, AVG, BROADCAST, GATHER };

typedef struct {
  atomic_int pid, ordinal;
  atomic_int posted, consumed; // counts of collectives
  _Alignas(double) char bytes[MOST_BYTES];
} Rank;

typedef struct {
  char file[128];
} Id;

typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking;
} __attribute__((packed)) Config;

static Rank *ranks, *self;
static int rank_count;
static atomic_bool aborted, is_aborting;
static const char *last_error = "";

EXPORT const char *ncclGetErrorString(int result) {
  if (result == CUDA_ERROR) return "unhandled cuda error";
  return result == REMOTE_ERROR ? "remote process exited or there was a network error"
                                : "invalid usage";
}

EXPORT const char *ncclGetLastError(void *communicator __attribute__((unused))) {
  return last_error;
}

EXPORT int ncclGetUniqueId(Id *id) {
  const char *address = getenv("NCCL_COMM_ID"), *machine = getenv("GPU_SIMULATOR");
  snprintf(id->file, sizeof id->file, "%s/nccl-%s", machine, address ? address : "XXXXXX");
  if (!address) close(mkstemp(id->file));
  return SUCCESS;
}

EXPORT int ncclCommInitRankConfig(void **communicator, int size, Id id, int rank, Config *config) {
  bool is_nonblocking =
      config->magic == 0xcafebeef && config->version >= 21400 && !config->blocking;
  if (!is_nonblocking || size > MOST_RANKS || rank >= size || self) return INVALID_ARGUMENT;
  int file = open(id.file, O_RDWR | (getenv("NCCL_COMM_ID") ? O_CREAT : 0), 0600);
  if (file < 0 || ftruncate(file, MOST_RANKS * sizeof(Rank)) != 0) return INVALID_ARGUMENT;
  ranks = mmap(NULL, MOST_RANKS * sizeof(Rank), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  rank_count = size;
  *communicator = self = &ranks[rank];
  self->ordinal = current_ordinal();
  self->pid = getpid();
  return IN_PROGRESS;
}

static int read_state(void) {
  for (const Rank *rank = ranks; rank < ranks + rank_count; rank++) {
    if (!rank->pid) return IN_PROGRESS;
    if (rank != self && rank->ordinal == self->ordinal) {
      last_error = getenv("GPU_SIMULATOR_NCCL_2_30")
                       ? "Multiple Ranks are using the same GPU/Partition. Set "
                         "NCCL_MULTI_RANK_GPU_ENABLE=1 to enable this configuration."
                       : "Duplicate GPU detected";
      return INVALID_USAGE;
    }
    if (rank != self && getenv("SLURM_GPUS_PER_TASK")) {
      last_error = "Cuda failure 101 'invalid device ordinal'";
      return CUDA_ERROR;
    }
    // A network notices a death. GPUs that share memory do not.
    if (getenv("GPU_SIMULATOR_NETWORK") && kill(rank->pid, 0) != 0) return REMOTE_ERROR;
  }
  return SUCCESS;
}

EXPORT int ncclCommGetAsyncError(void *communicator, int *state) {
  if (communicator != self || aborted) abort();
  *state = read_state();
  return SUCCESS;
}

EXPORT int ncclCommAbort(void *communicator) {
  if (communicator != self) abort();
  aborted = is_aborting = true;
  queue_drain();
  while (getenv("GPU_SIMULATOR_STUCK_ABORT")) pause_briefly();
  is_aborting = false;
  return SUCCESS;
}

// The real one crashes when CUDA shuts down under it.
__attribute__((destructor)) static void shut_down(void) {
  if (is_aborting) abort();
}

typedef struct {
  const void *from;
  char *to;
  size_t count;
  Dtype dtype;
  int operation, root;
} Collective;

static Scalar combine(int operation, Scalar a, Scalar b) {
  if (operation == PROD) return (Scalar){a.real * b.real, a.integer * b.integer};
  if (operation == MAX) return a.real > b.real ? a : b;
  if (operation == MIN) return a.real < b.real ? a : b;
  return (Scalar){a.real + b.real, a.integer + b.integer};
}

static void reduce(const Collective *call) {
  static _Alignas(double) char result[MOST_BYTES];
  size_t size = dtype_size(call->dtype);
  for (size_t at = 0; at < call->count * size; at += size) {
    Scalar total = scalar_load(call->dtype, ranks->bytes + at);
    for (int rank = 1; rank < rank_count; rank++)
      total = combine(call->operation, total, scalar_load(call->dtype, ranks[rank].bytes + at));
    if (call->operation == AVG)
      total = (Scalar){total.real / rank_count, total.integer / rank_count};
    if (call->dtype == DTYPE_INT64)
      memcpy(result + at, &total.integer, size);
    else
      scalar_store(call->dtype, result + at, total);
  }
  copy_now(call->to, result, call->count * size);
}

// As in NCCL, an aborted rank runs on without waiting, and the others take what it leaves for data.
static void run_collective(void *subject) {
  const Collective *call = subject;
  size_t bytes = call->count * dtype_size(call->dtype);
  copy_now(self->bytes, call->from, bytes);
  int number = ++self->posted;
  for (int rank = 0; rank < rank_count; rank++)
    while (ranks[rank].posted < number && !aborted) pause_briefly();

  if (call->operation == BROADCAST)
    copy_now(call->to, ranks[call->root].bytes, bytes);
  else if (call->operation == GATHER)
    for (int rank = 0; rank < rank_count; rank++)
      copy_now(call->to + rank * bytes, ranks[rank].bytes, bytes);
  else
    reduce(call);

  self->consumed++;
  for (int rank = 0; rank < rank_count; rank++)
    while (ranks[rank].consumed < number && !aborted) pause_briefly();
}

static int queue_collective(void *communicator, int type, Collective call) {
  static const Dtype dtypes[] = {[1] = DTYPE_UINT8, DTYPE_INT32,   [4] = DTYPE_INT64,
                                 DTYPE_INT64,       DTYPE_FLOAT16, DTYPE_FLOAT32,
                                 DTYPE_FLOAT64,     DTYPE_BFLOAT16};
  call.dtype = dtypes[type];
  if (communicator != self || aborted || call.count * dtype_size(call.dtype) > MOST_BYTES) abort();
  queue_work(run_collective, &call, sizeof call);
  return IN_PROGRESS;
}

EXPORT int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation,
                         void *communicator) {
  return queue_collective(communicator, type,
                          (Collective){from, to, count, .operation = operation});
}

EXPORT int ncclBroadcast(const void *from, void *to, size_t count, int type, int root,
                         void *communicator) {
  return queue_collective(communicator, type,
                          (Collective){from, to, count, .operation = BROADCAST, root});
}

EXPORT int ncclAllGather(const void *from, void *to, size_t count, int type, void *communicator) {
  return queue_collective(communicator, type, (Collective){from, to, count, .operation = GATHER});
}
