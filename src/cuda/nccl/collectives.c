// Collectives through NCCL, each followed by its checksum.
#include <stdlib.h>

#include "core/base/library.h"
#include "cuda/nccl/watchdog.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"
#include "kernels/checksum.h"

Nccl nccl;

#define SYMBOL(Result, name, ...) {"nccl" #name, &nccl.name},
static const Symbol symbols[] = {NCCL_FUNCTIONS(SYMBOL){NULL}};
static Library library = {
    "libnccl.so.2", "Install NCCL 2.14 or later, or add its folder to LD_LIBRARY_PATH", symbols};

// Only the Lua state that holds the group comes here.
static Membership member;
static ChecksumBoard *board;
static ChecksumTally *tally;

static Status check_start(NcclResult result) {
  if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS) return STATUS_OK;
  return FAIL(STATUS_FAILED, "NCCL cannot start: %s (%s)", nccl.GetErrorString(result),
              nccl.GetLastError(NULL));
}

static Status create_id(Device *device, int rank, GroupId *id, bool *is_common) {
  TRY(watchdog_check());
  const char *blocking = getenv("NCCL_COMM_BLOCKING");
  if (blocking && strtol(blocking, NULL, 0) == 1)
    return INVALID("NCCL_COMM_BLOCKING=1 would make a lost rank hang the others. Unset it");
  TRY(library_load(&library));
  CUDA_ENTER(device);
  // NCCL then puts that address in the id, and rank 0 listens there.
  *is_common = getenv("NCCL_COMM_ID") != NULL;
  return rank == 0 || *is_common ? check_start(nccl.GetUniqueId(id)) : STATUS_OK;
}

// Both last as long as the process.
static Status allocate_checksum(Device *device) {
  const char *doing = "joining a group";
  if (!board) TRY(cuda_backend.allocate_pinned(device, sizeof *board, (void **)&board));
  if (!tally) TRY(cuda_check(device, cudaMalloc((void **)&tally, sizeof *tally), doing));
  *board = (ChecksumBoard){0};
  return cuda_check(device, cudaMemsetAsync(tally, 0, sizeof *tally, NULL), doing);
}

static NcclResult keep_connecting(Communicator communicator, const void *unused) {
  (void)communicator, (void)unused;
  return NCCL_IN_PROGRESS;
}

static Status join(Session *session, Device *device, const Membership *membership,
                   const GroupId *id, double deadline) {
  CUDA_ENTER(device);
  TRY(allocate_checksum(device));
  member = *membership;
  Communicator communicator = NULL;
  TRY(check_start(
      nccl.CommInitRankConfig(&communicator, member.size, *id, member.rank, &NCCL_NONBLOCKING)));
  TRY(watchdog_start(device, communicator, board, member.timeout));
  TRY(watchdog_call(session, keep_connecting, NULL, deadline));
  watchdog_note_joined();
  return STATUS_OK;
}

static Status rejoin(Device *device, double timeout) {
  CUDA_ENTER(device);
  member.timeout = timeout;
  watchdog_set_timeout(timeout);
  // The new state's streams know nothing of the old one's collectives.
  TRY(cuda_check(device, cudaDeviceSynchronize(), "joining a group"));
  return watchdog_check();
}

typedef struct {
  const CollectivePlan *plan;
  cudaStream_t stream;
} Request;

static NcclResult queue_collective(Communicator communicator, const void *subject) {
#define NCCL_TYPE(name, CONSTANT, Stored, Value) NCCL_##CONSTANT,
  static const NcclType types[] = {DTYPES(NCCL_TYPE)};
  static const NcclOperator operators[] = {[COMBINE_SUM] = NCCL_SUM,
                                           [COMBINE_MEAN] = NCCL_AVG,
                                           [COMBINE_MIN] = NCCL_MIN,
                                           [COMBINE_MAX] = NCCL_MAX,
                                           [COMBINE_PROD] = NCCL_PROD};
  const Request *request = subject;
  const CollectivePlan *plan = request->plan;
  const Collective *call = &plan->collective;
  NcclType type = types[call->dtype];
  if (call->kind == COLLECTIVE_GATHER)
    return nccl.AllGather(plan->from, plan->to, call->count, type, communicator, request->stream);
  if (call->kind == COLLECTIVE_BROADCAST)
    return nccl.Broadcast(plan->from, plan->to, call->count, type, call->root, communicator,
                          request->stream);
  return nccl.AllReduce(plan->from, plan->to, call->count, type, operators[call->combination],
                        communicator, request->stream);
}

static NcclResult queue_token_sum(Communicator communicator, const void *subject) {
  const Request *request = subject;
  return nccl.AllReduce(&tally->token, &tally->token, 1, NCCL_UINT64, NCCL_SUM, communicator,
                        request->stream);
}

static uint64_t signature_of(const Collective *call) {
  const int64_t parts[] = {call->kind, call->combination, call->root, call->dtype, call->count};
  uint64_t signature = member.job;
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
    signature = checksum_mix(signature, parts[i]);
  return signature;
}

// With a step missing, this rank could never be in step with the others again.
static Status queue_checksum(const Launch *launch, const CollectivePlan *plan, ChecksumStep step) {
  ChecksumPlan checksum = {step, member.size, signature_of(&plan->collective), board};
  Status status = cuda_check(launch->device, launch_checksum(&checksum, tally, launch->stream),
                             "starting a collective");
  return status == STATUS_OK ? status : watchdog_give_up();
}

static Status run_collective(const Launch *launch, const void *untyped) {
  const CollectivePlan *plan = untyped;
  Request request = {plan, launch->stream};
  double deadline = monotonic_seconds() + member.timeout;
  TRY(watchdog_check());
  TRY(queue_checksum(launch, plan, CHECKSUM_BEGIN));
  if (plan->collective.count > 0)
    TRY(watchdog_call(plan->session, queue_collective, &request, deadline));
  TRY(queue_checksum(launch, plan, CHECKSUM_VOUCH));
  TRY(watchdog_call(plan->session, queue_token_sum, &request, deadline));
  return queue_checksum(launch, plan, CHECKSUM_VERIFY);
}

const struct Collectives cuda_collectives = {create_id, join, rejoin, {run_collective}};
