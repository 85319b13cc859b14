// What is used of nccl.h, which the build does not need. It is the same from NCCL 2.14 on.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device/collectives.h"

typedef struct NcclCommunicator *Communicator;

typedef enum {
  NCCL_SUCCESS,
  NCCL_CUDA_ERROR,
  NCCL_SYSTEM_ERROR,
  NCCL_INVALID_ARGUMENT = 4,
  NCCL_INVALID_USAGE,
  NCCL_REMOTE_ERROR,
  NCCL_IN_PROGRESS
} NcclResult;

typedef enum {
  NCCL_UINT8 = 1,
  NCCL_INT32,
  NCCL_INT64 = 4,
  NCCL_UINT64,
  NCCL_FLOAT16,
  NCCL_FLOAT32,
  NCCL_FLOAT64,
  NCCL_BFLOAT16
} NcclType;

typedef enum { NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN, NCCL_AVG } NcclOperator;

// Later versions add fields, and give them their defaults for a struct of this version.
typedef struct __attribute__((packed, aligned(4))) {
  size_t size;
  unsigned magic, version;
  int blocking;
} NcclConfig;
#define NCCL_NONBLOCKING ((NcclConfig){sizeof(NcclConfig), 0xcafebeef, 21400, 0})

#define NCCL_FUNCTIONS(X)                                                                     \
  X(const char *, GetErrorString, NcclResult result)                                          \
  X(const char *, GetLastError, Communicator unused)                                          \
  X(NcclResult, GetUniqueId, GroupId *id)                                                     \
  X(NcclResult, CommInitRankConfig, Communicator *made, int size, GroupId id, int rank,       \
    NcclConfig *config)                                                                       \
  X(NcclResult, CommGetAsyncError, Communicator communicator, NcclResult *state)              \
  X(NcclResult, CommAbort, Communicator communicator)                                         \
  X(NcclResult, AllReduce, const void *from, void *to, size_t count, NcclType type,           \
    NcclOperator combine, Communicator communicator, cudaStream_t stream)                     \
  X(NcclResult, Broadcast, const void *from, void *to, size_t count, NcclType type, int root, \
    Communicator communicator, cudaStream_t stream)                                           \
  X(NcclResult, AllGather, const void *from, void *to, size_t count, NcclType type,           \
    Communicator communicator, cudaStream_t stream)

#define NCCL_FIELD(Result, name, ...) Result (*name)(__VA_ARGS__);
typedef struct {
  NCCL_FUNCTIONS(NCCL_FIELD)
} Nccl;

extern Nccl nccl;
