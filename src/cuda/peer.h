// Enabling peer access between two GPUs.
#pragma once

#include "core/device/device.h"

Status cuda_open_peers(Device *first, Device *second, bool *opened);
