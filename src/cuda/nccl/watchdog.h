// This process's one NCCL communicator, and the watchdog thread that aborts it.
//
// A collective whose peer is gone spins on the GPU for ever, and the host may be blocked behind it
// inside the driver. Only another thread can end that, by aborting the communicator.
#pragma once

#include "core/plans/checksum.h"
#include "core/runtime/session.h"
#include "cuda/nccl/api.h"

// Takes over a communicator, which may still be connecting.
Status watchdog_start(Device *device, Communicator communicator, volatile ChecksumBoard *board,
                      double timeout);
void watchdog_set_timeout(double timeout);
// From now on a failure spoils the GPUs' results.
void watchdog_note_joined(void);

// Calls NCCL, which must not be aborted meanwhile, and waits until it has queued the work or
// connected. Any failure ends the group.
typedef NcclResult (*NcclCall)(Communicator communicator, const void *subject);
Status watchdog_call(Session *session, NcclCall call, const void *subject, double deadline);
// Fails with the reason if the group has ended.
Status watchdog_check(void);
// Ends the group because of this thread's message.
Status watchdog_give_up(void);
