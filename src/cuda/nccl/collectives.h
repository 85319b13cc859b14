// What the rest of the CUDA backend asks of NCCL's collectives.
#pragma once

#include <stdbool.h>

#include "core/base/status.h"

// After every poll of a stream or an event; `done` is its answer. Once a collective has failed,
// this fails for good and on every GPU, since any later result may have come from its garbage.
Status cuda_check_collectives(bool done);
