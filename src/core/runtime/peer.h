// Which pairs of GPUs may copy peer to peer. Some boards offer that and then lose the data without
// an error, so each direction must pass a test, once in a process.
#pragma once

#include "core/runtime/place.h"

// The test waits for neither GPU's queued work.
Status peer_check(Place *to, Place *from, bool *direct);
