// The rendezvous: rank 0's NCCL id reaches the other ranks through a private file for each.
//
// A rank puts a new, empty file under its name, waits for rank 0 to write the id into it, and
// removes it. So it believes only a file that it has just made: never a stale one, nor another
// user's.
#pragma once

#include "core/device/collectives.h"
#include "core/runtime/session.h"

// Rank 0 gives `id`, and the others receive it.
Status rendezvous_exchange_id(Session *session, const Membership *membership, const char *folder,
                              double deadline, GroupId *id);
