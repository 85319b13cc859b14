// Parsing a device spec: a number, a UUID, a PCI address, "auto", "rank" or "cpu".
#pragma once

#include "core/device/device.h"

typedef struct {
  enum { SPEC_DEVICE, SPEC_AUTO, SPEC_RANK } kind;
  Device *device;
} DeviceSpec;

// A name that can mean no device here is STATUS_INVALID, and the message lists the choices. A name
// for a GPU, on a machine with none, is STATUS_UNAVAILABLE.
Status device_spec_from_number(double number, DeviceSpec *spec);
Status device_spec_from_text(const char *text, DeviceSpec *spec);

// Fails, with the reason, where there is no GPU.
Status require_gpus(int *count);
