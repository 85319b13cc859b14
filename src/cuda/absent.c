// A build without CUDA: there are no GPUs, and this is why.
#include "core/device/gpus.h"

static void explain(Problem *why) {
  problem_set(why, "cpu-only-build",
              "Install the CUDA toolkit and build again with GPU_CUDA=1, setting CUDA_HOME if nvcc "
              "is not on PATH",
              "this build of gpu is for the CPU only");
}

int gpus_count(Problem *why) {
  if (why) explain(why);
  return 0;
}

Status gpus_start_driver(void) {
  Problem why;
  explain(&why);
  return problem_fail(&why);
}

void gpus_examine(Installation *installation) {
  *installation = (Installation){0};
  explain(&installation->cuda);
}

// With no GPU to ask about, nothing calls the rest.
#pragma GCC diagnostic ignored "-Wunused-parameter"
bool gpu_is_started(const Device *device) { __builtin_trap(); }
bool gpu_is_supported(const Device *device, Problem *why) { __builtin_trap(); }
bool gpu_admits(const Device *device, const Activity *activity, int others, Problem *why) {
  __builtin_trap();
}
void gpu_specification(const Device *device, Specification *specification) { __builtin_trap(); }
void gpu_activity(const Device *device, unsigned parts, Activity *activity) { __builtin_trap(); }
bool gpu_process_name(int pid, char *name, size_t size) { __builtin_trap(); }
