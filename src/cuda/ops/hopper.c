#include "cuda/ops/hopper.h"

#include "cuda/runtime.h"
#include "kernels/matmul/launchers.h"

Status check_hopper(const Device *device) {
  static atomic_int answer; // about the build: 0 until it is known
  if (cuda_device(device)->capability != 90) return STATUS_DECLINED;
  if (answer == 0) {
    CUDA_ENTER(device);
    bool is_built = false;
    TRY(cuda_check(device, matmul_sm90_is_built(&is_built), "loading kernels"));
    answer = is_built ? 1 : -1;
  }
  return answer > 0 ? STATUS_OK : STATUS_DECLINED;
}
