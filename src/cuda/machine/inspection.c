// What a listed GPU is and what it is doing, from NVML, and from CUDA once that has started.
#include <stdlib.h>
#include <string.h>

#include "core/base/library.h"
#include "core/base/text.h"
#include "cuda/driver.h"
#include "cuda/machine/diagnosis.h"
#include "cuda/machine/discovery.h"
#include "cuda/machine/host_memory.h"
#include "cuda/machine/nvml.h"
#include "cuda/modules.h"
#include "cuda/ops/cudnn/library.h"
#include "cuda/ops/linalg/solver.h"
#include "cuda/ops/matmul/blas.h"

// Single-precision cores, or 0 for an architecture that is not known.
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
      cuda_known_attribute(device, cudaDevAttrMultiProcessorCount, cores ? found.cores / cores : 0);
  if (!found.cores) found.cores = found.multiprocessors * cores;
  if (!found.clock_mhz)
    found.clock_mhz = cuda_known_attribute(device, cudaDevAttrClockRate, 0) / 1000;
  if (!found.memory_clock_mhz)
    found.memory_clock_mhz = cuda_known_attribute(device, cudaDevAttrMemoryClockRate, 0) / 1000;
  if (!found.bus_bits)
    found.bus_bits = cuda_known_attribute(device, cudaDevAttrGlobalMemoryBusWidth, 0);
  *specification = found;
}

static void count_page_cache_as_free(const Device *device, Activity *activity) {
  if (activity->integrated) {
    activity->free_memory = 0;
    activity->used_memory = (double)device->identity.total_memory;
  }
  if (activity->free_memory == UNKNOWN) return;
  double total = activity->free_memory + activity->used_memory;
  activity->free_memory =
      (double)free_with_page_cache(device, (size_t)activity->free_memory, (size_t)total);
  activity->used_memory = total - activity->free_memory;
}

void gpu_activity(const Device *device, unsigned parts, Activity *activity) {
  activity->lost = device->identity.lost;
  activity->integrated = is_integrated(&device->identity);
  activity->mode = MODE_UNKNOWN;
  activity->mps = activity->process_count = UNKNOWN;
  activity->free_memory = activity->used_memory = UNKNOWN;
  activity->utilization = activity->temperature = activity->power = UNKNOWN;
  if (activity->lost) return;
  nvml_activity(&device->identity, parts, activity);
  if (parts & READ_MEMORY) count_page_cache_as_free(device, activity);
  if (parts & READ_MODE && activity->mode == MODE_UNKNOWN) {
    int mode = cuda_known_attribute(device, cudaDevAttrComputeMode, UNKNOWN);
    if (mode != UNKNOWN)
      activity->mode = mode == cudaComputeModeDefault ? MODE_DEFAULT : MODE_EXCLUSIVE;
    if (mode == cudaComputeModeProhibited) activity->mode = MODE_PROHIBITED;
  }
#if CUDART_VERSION >= 12030
  if (parts & READ_PROCESSES && activity->mps != true)
    activity->mps = cuda_known_attribute(device, cudaDevAttrMpsEnabled, activity->mps);
#endif
}

// A driver runs the machine code of later toolkits of its major version, but not their PTX. CUDA
// 12.6 still wrote that of 12.5.
static bool driver_reads_ptx(void) {
  return driver_cuda_version() >= (CUDART_VERSION == 12060 ? 12050 : CUDART_VERSION);
}

bool gpu_is_supported(const Device *device, Problem *why) {
  const Identity *gpu = &device->identity;
  if (gpu->lost) return diagnose_lost(device, why);
  if (cuda_hides(device)) return diagnose_hidden(device, why);
  Code code = gpu->capability ? cuda_code_for(gpu->capability) : CODE_MACHINE;
  if (code == CODE_NONE) return diagnose_no_code(device, why);
  return code == CODE_MACHINE || driver_reads_ptx() || diagnose_new_ptx(device, why);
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
  cudnn_examine(installation);
  solver_examine(installation);
}
