// NCCL called plainly from C, with a blocking communicator of its own. allreduce.lua loads this
// after NCCL itself.
#include <stdio.h>
#include <stdlib.h>

#include "cuda/nccl/api.h"

#pragma GCC visibility push(default)

NcclResult ncclGetUniqueId(GroupId *id);
NcclResult ncclCommInitRank(Communicator *made, int size, GroupId id, int rank);
NcclResult ncclCommDestroy(Communicator communicator);
NcclResult ncclAllReduce(const void *from, void *to, size_t count, NcclType type,
                         NcclOperator combine, Communicator communicator, cudaStream_t stream);

static Communicator communicator;
static cudaStream_t stream;

static void check(int error) {
  if (!error) return;
  fprintf(stderr, "allreduce: CUDA or NCCL gave error %d\n", error);
  exit(1);
}

void peer_create_id(GroupId *id) { check(ncclGetUniqueId(id)); }

void peer_join(const GroupId *id, int rank, int size) {
  check(ncclCommInitRank(&communicator, size, *id, rank));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
}

void peer_sum(float *data, size_t count, int calls) {
  for (int i = 0; i < calls; i++)
    check(ncclAllReduce(data, data, count, NCCL_FLOAT32, NCCL_SUM, communicator, stream));
  check(cudaStreamSynchronize(stream));
}

void peer_leave(void) { check(ncclCommDestroy(communicator)); }
