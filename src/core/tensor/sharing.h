// Tensors that several sessions hold, as Torch7's threads do.
//
// Each session has its own Tensor and Storage, its replicas, over memory that the process owns.
// Elements are common at once. A change of sizes, or a move to larger memory, travels when both
// sessions have called `share_exchange`. Nothing here orders their work on a GPU: all but one of
// them must use the default stream.
#pragma once

#include "core/tensor/tensor.h"

// One session's hold on a shared tensor.
typedef struct {
  struct SharedTensor *shared;
  uint64_t version, storage_id; // as of the last exchange...
  Tensor seen;                  // ...like this view, which has no storage
} Share;

// `key` names the tensor in the whole process. It is made if there is none.
Status share_open(Share *share, uint64_t key);
void share_close(Share *share); // accepts one that is closed

// Keeps the tensor, with no Share, until `share_drop`.
void share_keep(const Share *share);
void share_drop(const Share *share);

// Publishes what has changed in the replica, or else takes what others have changed. Memory that
// cannot be shared (pinned, or a host program's) leaves the other sessions a freed tensor.
void share_exchange(Share *share, Session *session, Tensor *replica);

// For a storage that is being destroyed.
void storage_stop_sharing(Storage *storage);
