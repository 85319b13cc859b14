// What the CPU has no code of its own for: the core composes it from other operations.
#include "cpu/operations.h"

static Status decline(const Device *device, const void *plan, Preparation *preparation) {
  (void)device, (void)plan, (void)preparation;
  return STATUS_DECLINED;
}

const Operation cpu_convolution = {.prepare = decline}, cpu_generate_strided = {.prepare = decline};
