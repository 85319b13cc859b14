// Puts the including file on the list of kernels/common/anchors.h.
#pragma once

#include "kernels/common/anchors.h"

static __global__ void anchor() {}

__attribute__((constructor)) static void list_anchor() {
  static Anchor entry = {reinterpret_cast<const void *>(anchor), kernel_anchors};
  kernel_anchors = &entry;
}
