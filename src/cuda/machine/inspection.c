// What a listed GPU is and what it is doing, from NVML, and from CUDA once that has started.
#include <stdlib.h>
#include <string.h>

#include "core/base/library.h"
#include "core/base/text.h"
#include "cuda/machine/diagnosis.h"
#include "cuda/machine/discovery.h"
#include "cuda/machine/nvml.h"
#include "cuda/modules.h"
#include "cuda/ops/matmul/blas.h"

static int attribute(const Device *device, enum cudaDeviceAttr name, int otherwise) {
  int ordinal = cuda_known_ordinal(device), value;
  if (ordinal < 0) return otherwise;
  if (cudaDeviceGetAttribute(&value, name, ordinal) == cudaSuccess) return value;
  cudaGetLastError();
  return otherwise;
}

// Single-precision cores, or 0 for a design that is not known.
static int cores_per_multiprocessor(int capability) {
  if (capability == 60 || (capability >= 70 && capability <= 80)) return 64;
  if (capability >= 50 && capability < 130) return 128;
  return capability >= 30 && capability < 50 ? 192 : 0;
}

void gpu_specification(const Device *device, Specification *specification) {
  Specification found = {0};
  if (!device->identity.lost) nvml_specification(&device->identity, &found);
  int cores = cores_per_multiprocessor(device->identity.capability);
  found.multiprocessors =
      attribute(device, cudaDevAttrMultiProcessorCount, cores ? found.cores / cores : 0);
  if (!found.cores) found.cores = found.multiprocessors * cores;
  if (!found.clock_mhz) found.clock_mhz = attribute(device, cudaDevAttrClockRate, 0) / 1000;
  if (!found.memory_clock_mhz)
    found.memory_clock_mhz = attribute(device, cudaDevAttrMemoryClockRate, 0) / 1000;
  if (!found.bus_bits) found.bus_bits = attribute(device, cudaDevAttrGlobalMemoryBusWidth, 0);
  *specification = found;
}

void gpu_activity(const Device *device, unsigned parts, Activity *activity) {
  activity->lost = device->identity.lost;
  activity->mode = MODE_UNKNOWN;
  activity->mps = activity->process_count = UNKNOWN;
  activity->free_memory = activity->used_memory = UNKNOWN;
  activity->utilization = activity->temperature = activity->power = UNKNOWN;
  if (activity->lost) return;
  nvml_activity(&device->identity, parts, activity);
  if (parts & READ_MODE && activity->mode == MODE_UNKNOWN) {
    int mode = attribute(device, cudaDevAttrComputeMode, UNKNOWN);
    if (mode != UNKNOWN)
      activity->mode = mode == cudaComputeModeDefault ? MODE_DEFAULT : MODE_EXCLUSIVE;
    if (mode == cudaComputeModeProhibited) activity->mode = MODE_PROHIBITED;
  }
#if CUDART_VERSION >= 12030
  if (parts & READ_PROCESSES && activity->mps != true)
    activity->mps = attribute(device, cudaDevAttrMpsEnabled, activity->mps);
#endif
}

bool gpu_is_supported(const Device *device, Problem *why) {
  const Identity *gpu = &device->identity;
  if (gpu->lost) return diagnose_lost(device, why);
  if (cuda_hides(device)) return diagnose_hidden(device, why);
  if (!gpu->capability || cuda_code_for(gpu->capability) != CODE_NONE) return true;
  bool dropped = CUDART_VERSION >= 13000 && gpu->capability < 75;
  return problem_set(why, "unsupported",
                     dropped ? "CUDA 13 dropped such cards: build gpu with a CUDA 12 toolkit"
                             : "Build gpu again on this machine, or add the card to CUDA_ARCH",
                     "%s (%s) has compute capability %d.%d, and this build has code only for %s",
                     device->label, gpu->name, gpu->capability / 10, gpu->capability % 10,
                     CUDA_TARGETS);
}

bool gpu_admits(const Device *device, const Activity *activity, int others, Problem *why) {
  if (activity->lost) return diagnose_lost(device, why);
  if (activity->mode == MODE_PROHIBITED)
    return problem_set(why, "prohibited", "An administrator can open it with nvidia-smi -c DEFAULT",
                       "%s is in prohibited compute mode, which admits no process", device->label);
  // Under MPS the one process that this mode admits is the server, and it lets the rest in.
  if (activity->mode != MODE_EXCLUSIVE || !others || activity->mps == true) return true;
  Text holder = {"another process"};
  if (activity->process_count > 0) holder = format_text("process %d", activity->processes[0].pid);
  return problem_set(why, "exclusive-mode",
                     "gpu.use(\"auto\", {wait = 600}) takes another GPU or waits for this one",
                     "%s is in exclusive compute mode, and %s has it", device->label, holder.text);
}

void gpus_examine(Installation *installation) {
  *installation = (Installation){.targets = CUDA_TARGETS, .runtime_version = CUDART_VERSION};
  bool works = cuda_driver_works(&installation->cuda);
  cudaDriverGetVersion(&installation->driver_cuda_version);
  cudaGetLastError();
  nvml_driver_version(installation->driver_version, sizeof installation->driver_version);
  library_path("libcuda.so.1", "cuInit", installation->driver_path,
               sizeof installation->driver_path);
  library_path(format_text("libcudart.so.%d", CUDART_VERSION / 1000).text, "cudaGetDeviceCount",
               installation->runtime_path, sizeof installation->runtime_path);
  if (works && nvml_start() != 0)
    problem_set(&installation->nvml, "no-nvml",
                "Install the driver's utilities; in a container, add \"utility\" to "
                "NVIDIA_DRIVER_CAPABILITIES",
                "NVML does not work (%s), so load, free memory and other programs are unknown",
                nvml_error_text(nvml_start()));
  blas_examine(installation);
}
