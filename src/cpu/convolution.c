// The CPU has no convolution of its own: the core composes each from matrix products.
#include "cpu/operations.h"

static Status decline(const Device *device, const void *plan, Preparation *preparation) {
  (void)device, (void)plan, (void)preparation;
  return STATUS_DECLINED;
}

const Operation cpu_convolution = {.prepare = decline};
