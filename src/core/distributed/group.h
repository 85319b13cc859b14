// A process group: the ranks of one job, and their collectives.
#pragma once

#include "core/device/collectives.h"
#include "core/tensor/tensor.h"

typedef struct {
  Membership membership;
  Place *place;  // NULL in a group of one, which takes tensors of any device
  Memory *order; // every collective writes it, so they keep their order across streams
} Group;

// Waits for the other ranks. They meet in `folder`, unless the backend has an address for that.
Status group_join(Group *group, Place *place, const char *folder);
void group_leave(Group *group);

// All but the barrier are asynchronous. Memory can run out only before anything is queued.
Status group_reduce(const Group *group, const Tensor *tensor, Combination combination);
Status group_broadcast(const Group *group, const Tensor *tensor, int root);
// `owned` gets one more dimension, the first, for the ranks.
Status group_gather(const Group *group, Tensor *owned, const Tensor *tensor);
Status group_barrier(const Group *group, Session *session);

// A Membership's `job`, from the text that identifies it.
uint64_t job_number(const char *identity);
