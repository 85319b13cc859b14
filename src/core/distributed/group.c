#include "core/distributed/group.h"

#include "core/distributed/rendezvous.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"

static atomic_bool is_taken; // by a Lua state, which then owns `joined_on`
static Device *joined_on;

// FNV-1a.
uint64_t job_number(const char *identity) {
  uint64_t hash = 0xcbf29ce484222325;
  for (; *identity; identity++) hash = (hash ^ (unsigned char)*identity) * 0x100000001b3;
  return hash;
}

static Status connect_ranks(const Group *group, const char *folder) {
  const Membership *membership = &group->membership;
  Place *place = group->place;
  const struct Collectives *collectives = place->backend->collectives;
  if (joined_on == place->device) return collectives->rejoin(joined_on, membership->timeout);
  if (joined_on)
    return INVALID("this process joined its group on %s, and cannot move to %s", joined_on->label,
                   place->device->label);

  double deadline = monotonic_seconds() + membership->timeout;
  GroupId id = {0};
  bool is_common = false;
  TRY(collectives->create_id(place->device, membership->rank, &id, &is_common));
  if (!is_common) TRY(rendezvous_exchange_id(place->session, membership, folder, deadline, &id));
  TRY(collectives->join(place->session, place->device, membership, &id, deadline));
  joined_on = place->device;
  // This also proves that all are ranks of the same job.
  return group_barrier(group, place->session);
}

Status group_join(Group *group, Place *place, const char *folder) {
  if (!place->backend->collectives)
    return INVALID("a job of %d ranks needs a GPU for each, as NCCL cannot use %s. Select one with "
                   "gpu.use(\"rank\"), or run a single process",
                   group->membership.size, place->device->label);
  TRY(check_not_recording(place->session, "joining a group"));
  if (atomic_exchange(&is_taken, true))
    return INVALID("a process is one rank, and another Lua state of this one holds its group");
  group->place = place_retain(place);
  Status status = memory_create(place, 1, NULL, &group->order);
  // The other ranks see this attempt, as they do a collective, so there must not be another.
  if (status == STATUS_OK) status = final_status(connect_ranks(group, folder));
  if (status != STATUS_OK) group_leave(group);
  return status;
}

void group_leave(Group *group) {
  if (!group->place) return;
  memory_release(&group->order);
  place_release(group->place);
  group->place = NULL;
  is_taken = false;
}

static Status check_member(const Group *group, const Tensor *tensor) {
  if (!group->place || tensor_place(tensor) == group->place) return STATUS_OK;
  return INVALID("the tensor is on %s, but this rank's group is on %s. Move it with :to(%d)",
                 tensor_place(tensor)->device->label, group->place->device->label,
                 group->place->device->index);
}

// Both tensors are contiguous, or NULL.
static Status submit(const Group *group, Collective collective, const Tensor *to,
                     const Tensor *from) {
  Place *place = group->place;
  CollectivePlan plan = {collective, .session = place->session};
  if (from) {
    plan.collective.dtype = from->dtype;
    plan.collective.count = tensor_count(from);
    plan.from = tensor_data(from);
    plan.to = tensor_data(to);
  }
  // With its checksum and NCCL's events, a collective takes many places in the stream's queue.
  if (!place->session->recording) TRY(stream_make_room(place->current, 3 * SEVERAL_LAUNCHES));
  return final_status(SUBMIT(place, &place->backend->collectives->collective, plan,
                             {group->order, true}, writing(to), reading(from)));
}

static Status update(const Group *group, Collective collective, const Tensor *tensor, Dtype dtype) {
  TRY(check_member(group, tensor));
  TRY(check_writable(tensor));
  if (!group->place) return STATUS_OK;
  OWNED Tensor packed = {0};
  TRY(dtype == tensor->dtype ? tensor_contiguous(&packed, tensor)
                             : tensor_convert(&packed, tensor, group->place, dtype));
  TRY(submit(group, collective, &packed, &packed));
  return final_status(tensor_copy(tensor, &packed));
}

Status group_reduce(const Group *group, const Tensor *tensor, Combination combination) {
  // The sum behind a mean must not wrap.
  bool widen = combination == COMBINE_MEAN && !dtype_is_float(tensor->dtype);
  return update(group, (Collective){COLLECTIVE_REDUCE, combination}, tensor,
                widen ? DTYPE_INT64 : tensor->dtype);
}

Status group_broadcast(const Group *group, const Tensor *tensor, int root) {
  return update(group, (Collective){COLLECTIVE_BROADCAST, .root = root}, tensor, tensor->dtype);
}

Status group_gather(const Group *group, Tensor *owned, const Tensor *tensor) {
  TRY(check_member(group, tensor));
  int rank = tensor->shape.rank;
  if (rank == MAX_RANK)
    return INVALID("the result has one dimension more, so the tensor may have %d at most, not %d",
                   MAX_RANK - 1, rank);
  Shape shape = {rank ? rank + 1 : 2, {group->membership.size}};
  for (int d = 0; d < rank; d++) shape.size[d + 1] = tensor->shape.size[d];
  TRY(shape_check(&shape));

  OWNED Tensor gathered = {0};
  TRY(tensor_create(&gathered, tensor_place(tensor), tensor->dtype, &shape));
  if (group->place) {
    OWNED Tensor packed = {0};
    TRY(tensor_contiguous(&packed, tensor));
    TRY(submit(group, (Collective){COLLECTIVE_GATHER}, &gathered, &packed));
  } else {
    TRY(tensor_copy(&gathered, tensor));
  }
  tensor_assign(owned, &gathered);
  return STATUS_OK;
}

Status group_barrier(const Group *group, Session *session) {
  TRY(check_not_recording(session, "a barrier"));
  if (!group->place) return STATUS_OK;
  TRY(submit(group, (Collective){COLLECTIVE_BARRIER}, NULL, NULL));
  return stream_drain(group->place->current);
}
