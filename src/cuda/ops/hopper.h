// Whether the kernels whose files begin with `sm90_` can be used.
#pragma once

#include "core/device/device.h"

// Declines unless the device is a Hopper GPU, and this build has sm_90a code.
Status check_hopper(const Device *device);
