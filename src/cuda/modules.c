#include "cuda/modules.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/runtime.h"
#include "kernels/common/anchors.h"

// Machine code runs on later GPUs of its own major version, unless it has a letter, as sm_90a has.
// PTX runs on every later GPU.
Code cuda_code_for(int capability) {
  Code found = CODE_NONE;
  for (char *next = strchr(CUDA_TARGETS, '_'); next; next = strchr(next, '_')) {
    bool is_ptx = next[-1] == 'e';
    long target = strtol(next + 1, &next, 10);
    bool reaches = *next == 'a' ? target == capability : is_ptx || target / 10 == capability / 10;
    if (!reaches || target > capability) continue;
    if (!is_ptx) return CODE_MACHINE;
    found = CODE_PTX;
  }
  return found;
}

Status cuda_load_modules(const Device *device, int capability) {
  // The driver would spend minutes compiling unused kernels.
  if (cuda_code_for(capability) != CODE_MACHINE) return STATUS_OK;
  for (const Anchor *anchor = kernel_anchors; anchor; anchor = anchor->next) {
    struct cudaFuncAttributes unused;
    TRY(cuda_check(device, cudaFuncGetAttributes(&unused, anchor->kernel), "starting"));
  }
  return STATUS_OK;
}
