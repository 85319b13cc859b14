// The ways to name a device.
#pragma once

#include "core/device/device.h"

typedef struct {
  enum { WHICH_DEVICE, WHICH_AUTO, WHICH_RANK } kind;
  Device *device;
} Which;

// A name that can mean no device here is STATUS_INVALID, and the message lists the choices. A name
// for a GPU, on a machine with none, is STATUS_UNAVAILABLE.
Status which_from_number(double number, Which *which);
Status which_from_text(const char *text, Which *which);

// Fails, with the reason, where there is no GPU.
Status require_gpus(int *count);
