// The runtime's and the driver's calls about devices, contexts and errors, and injected faults.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "machine.h"

struct CUctx_st {
  bool exists;
  cudaError_t sticky;
};

_Thread_local int current_gpu;
static _Thread_local cudaError_t last_error;
static struct CUctx_st contexts[MOST_GPUS + 1];
static int visible[MOST_GPUS], visible_count, started_in;
static cudaError_t start_error;
static struct {
  long countdown, calls;
  cudaError_t error;
  char name[64];
} fault;

static int compare_speed(const void *a, const void *b) {
  int first = *(const int *)a, second = *(const int *)b;
  double gap = number(second, "multiprocessors") * number(second, "clockMHz") -
               number(first, "multiprocessors") * number(first, "clockMHz");
  return gap ? (gap > 0) - (gap < 0) : first - second;
}

// Every whole card that works, and at most one MIG instance.
static int enumerate(int gpus[MOST_GPUS]) {
  int count = 0;
  bool has_instance = false;
  for (int gpu = 1; setting(gpu, "uuid"); gpu++) {
    bool is_instance = card_of(gpu) != gpu;
    if (number(gpu, "lost") || number(gpu, "forbidden") || number(gpu, "mig")) continue;
    if (!is_instance || !has_instance) gpus[count++] = gpu;
    has_instance |= is_instance;
  }
  const char *order = getenv("CUDA_DEVICE_ORDER");
  if (!order || strcmp(order, "PCI_BUS_ID") != 0) qsort(gpus, count, sizeof *gpus, compare_speed);
  return count;
}

static int find_entry(const char *entry, bool by_uuid, const int *gpus, int count) {
  if (!by_uuid)
    return isdigit(*entry) && strtol(entry, NULL, 10) < count ? gpus[strtol(entry, NULL, 10)] : 0;
  int found = 0;
  size_t length = strcspn(entry, ", ");
  for (int gpu = 1; length > 4 && setting(gpu, "uuid"); gpu++) {
    if (strncasecmp(setting(gpu, "uuid"), entry, length) != 0) continue;
    if (found || number(gpu, "lost") || number(gpu, "forbidden") || number(gpu, "mig")) return 0;
    found = gpu;
  }
  return found;
}

static cudaError_t start_driver(void) {
  reload_settings();
  note("init");
  if (setting(0, "initError")) return (cudaError_t)number(0, "initError");
  int gpus[MOST_GPUS], count = enumerate(gpus);
  const char *entry = getenv("CUDA_VISIBLE_DEVICES");
  if (!entry) memcpy(visible, gpus, (visible_count = count) * sizeof *gpus);
  bool by_uuid = entry && isalpha(entry[strspn(entry, " ")]);
  for (; entry; entry = strchr(entry, ',')) {
    entry += *entry == ',' && visible_count;
    int gpu = find_entry(entry += strspn(entry, " "), by_uuid, gpus, count);
    if (!gpu) break;
    if (ordinal_of(gpu) >= 0) return cudaErrorInvalidDevice;
    visible[visible_count++] = gpu;
  }
  return visible_count ? cudaSuccess : cudaErrorNoDevice;
}

int gpu_of_ordinal(int ordinal) {
  return ordinal >= 0 && ordinal < visible_count ? visible[ordinal] : 0;
}

int ordinal_of(int gpu) {
  int ordinal = visible_count - 1;
  while (ordinal >= 0 && visible[ordinal] != gpu) ordinal--;
  return ordinal;
}

static cudaError_t make_current(int gpu) {
  if (!gpu) return cudaErrorInvalidDevice;
  if (!contexts[gpu].exists) {
    reload_settings();
    if (number(gpu, "lost")) return cudaErrorUnknown;
    if (setting(gpu, "startError")) return (cudaError_t)number(gpu, "startError");
    CHECK(move_in(gpu));
    contexts[gpu].exists = true;
    note("context gpu=%d", gpu);
  }
  current_gpu = gpu;
  return cudaSuccess;
}

static cudaError_t inject(const char *name, Need need) {
  // A release that fails must leak, so one fails only when it is named.
  if (fault.name[0] ? strcmp(fault.name, name) != 0 : need == RELEASES) return cudaSuccess;
  fault.calls++;
  if (--fault.countdown != 0) return cudaSuccess;
  note("fault in=%s error=%d", name, fault.error);
  if (fault.error >= cudaErrorIllegalAddress && fault.error <= cudaErrorLaunchFailure &&
      fault.error != cudaErrorLaunchOutOfResources)
    contexts[current_gpu].sticky = fault.error;
  return fault.error;
}

cudaError_t enter_call(const char *name, Need need) {
  if (!started_in) {
    started_in = getpid();
    start_error = start_driver();
  }
  if (start_error) return start_error;
  if (started_in != getpid()) return cudaErrorInitializationError;
  // As in real CUDA, a thread that has chosen no device gets a context on the first.
  if (need != NEEDS_DRIVER && !current_gpu) CHECK(make_current(visible[0]));
  CHECK(inject(name, need));
  return need == NEEDS_DRIVER ? cudaSuccess : contexts[current_gpu].sticky;
}

cudaError_t remember(cudaError_t error) {
  if (error && error != cudaErrorNotReady) last_error = error;
  return error;
}

// Makes the nth call from now fail, counting only calls of `name` unless that is empty. Returns how
// many calls were counted since the last time.
EXPORT long simulator_fail_call(long nth, int error, const char *name) {
  LOCKED;
  long calls = fault.calls;
  fault.countdown = nth;
  fault.calls = 0;
  fault.error = (cudaError_t)error;
  snprintf(fault.name, sizeof fault.name, "%s", name);
  return calls;
}

EXPORT int simulator_current_gpu(void) { return current_gpu; }

EXPORT void simulator_mark(const char *label) {
  LOCKED;
  note("mark label=%s", label);
}

// What the build calls and this folder does not define; see simulator.mk.
cudaError_t not_simulated(const char *name) {
  LOCKED;
  return remember(VIOLATION(cudaErrorNotSupported, "%s is not simulated", name));
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaSuccess: return "no error";
  case cudaErrorInvalidValue: return "invalid argument";
  case cudaErrorMemoryAllocation: return "out of memory";
  case cudaErrorInitializationError: return "initialization error";
  case cudaErrorDevicesUnavailable: return "CUDA-capable device(s) is/are busy or unavailable";
  case cudaErrorNoDevice: return "no CUDA-capable device is detected";
  case cudaErrorInvalidDevice: return "invalid device ordinal";
  case cudaErrorInvalidResourceHandle: return "invalid resource handle";
  case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
  case cudaErrorLaunchFailure: return "unspecified launch failure";
  case cudaErrorUnsupportedPtxVersion:
    return "the provided PTX was compiled with an unsupported toolchain";
  case cudaErrorNotSupported: return "operation not supported";
  default: return "unknown error";
  }
}

cudaError_t cudaRuntimeGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
  LOCKED;
  *version = setting(0, "cudaVersion") ? (int)number(0, "cudaVersion") : CUDART_VERSION;
  return cudaSuccess;
}

CUresult cuDriverGetVersion(int *version) {
  cudaDriverGetVersion(version);
  LOCKED;
  return number(0, "initError") == cudaErrorStubLibrary ? CUDA_ERROR_STUB_LIBRARY : CUDA_SUCCESS;
}

cudaError_t cudaGetDeviceCount(int *count) {
  ENTER(NEEDS_DRIVER);
  *count = visible_count;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *ordinal) {
  ENTER(NEEDS_DRIVER);
  *ordinal = current_gpu ? ordinal_of(current_gpu) : 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  int gpu = gpu_of_ordinal(ordinal);
  LOCKED;
  // Changing between devices that have started cannot fail, and releases depend on it.
  if (!contexts[gpu].exists || started_in != getpid()) CHECK(enter_call(__func__, NEEDS_DRIVER));
  return remember(make_current(gpu_of_ordinal(ordinal)));
}

static CUuuid uuid_of(int gpu) {
  CUuuid uuid;
  const char *text = setting(gpu, "uuid") + 4;
  for (int i = 0; i < 16; i++, text += 2) {
    text += *text == '-';
    uuid.bytes[i] = (char)strtol((char[]){text[0], text[1], '\0'}, NULL, 16);
  }
  return uuid;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
  ENTER(NEEDS_DRIVER);
  int gpu = gpu_of_ordinal(ordinal);
  if (!gpu) return remember(cudaErrorInvalidDevice);
  *properties = (struct cudaDeviceProp){
      .uuid = uuid_of(card_of(gpu)), // the worse of the two possibilities, for a MIG instance
      .totalGlobalMem = (size_t)number(gpu, "memory"),
      .major = (int)number(gpu, "capability") / 10,
      .minor = (int)number(gpu, "capability") % 10,
      .multiProcessorCount = (int)number(gpu, "multiprocessors"),
      .pciBusID = (int)number(gpu, "bus"),
  };
  snprintf(properties->name, sizeof properties->name, "%s", setting(gpu, "name"));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int ordinal) {
  ENTER(NEEDS_DRIVER);
  int gpu = gpu_of_ordinal(ordinal);
  if (!gpu) return remember(cudaErrorInvalidDevice);
  switch (attribute) {
  case cudaDevAttrComputeCapabilityMajor: *value = (int)number(gpu, "capability") / 10; break;
  case cudaDevAttrComputeCapabilityMinor: *value = (int)number(gpu, "capability") % 10; break;
  case cudaDevAttrMultiProcessorCount: *value = (int)number(gpu, "multiprocessors"); break;
  case cudaDevAttrClockRate: *value = (int)number(gpu, "clockMHz") * 1000; break;
  case cudaDevAttrMemoryClockRate: *value = (int)number(gpu, "memoryMHz") * 1000; break;
  case cudaDevAttrGlobalMemoryBusWidth: *value = (int)number(gpu, "busBits"); break;
  case cudaDevAttrComputeMode: *value = (int)number(card_of(gpu), "computeMode"); break;
  case cudaDevAttrMemoryPoolsSupported: *value = !number(gpu, "noPools"); break;
  case cudaDevAttrSingleToDoublePrecisionPerfRatio: *value = 2; break;
  case cudaDevAttrMaxThreadsPerBlock: *value = 1024; break;
  case cudaDevAttrMaxThreadsPerMultiProcessor: *value = 2048; break;
  case cudaDevAttrMaxSharedMemoryPerBlock: *value = 48 << 10; break;
  case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = 227 << 10; break;
  case cudaDevAttrCooperativeLaunch: *value = 1; break;
  case cudaDevAttrL2CacheSize: *value = 50 << 20; break;
#if CUDART_VERSION >= 12020
  case cudaDevAttrNumaConfig: *value = setting(gpu, "numaNode") != NULL; break;
  case cudaDevAttrNumaId: *value = (int)number(gpu, "numaNode"); break;
#endif
#if CUDART_VERSION >= 12030
  case cudaDevAttrMpsEnabled: *value = number(gpu, "mps") != 0; break;
#endif
  default:
    return remember(VIOLATION(cudaErrorInvalidValue, "attribute %d is not simulated", attribute));
  }
  return cudaSuccess;
}

CUresult cuInit(unsigned flags __attribute__((unused))) {
  LOCKED;
  return (CUresult)enter_call(__func__, NEEDS_DRIVER);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return gpu_of_ordinal(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  LOCKED;
  *uuid = uuid_of(gpu_of_ordinal(device));
  return CUDA_SUCCESS;
}

// The address is kept, so that a launch with the map counts as a use of that memory.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  (void)type, (void)rank, (void)sizes, (void)box, (void)steps;
  (void)interleave, (void)swizzle, (void)promotion, (void)fill;
  if (((uintptr_t)address | strides[0] | strides[1]) % 16 != 0) return CUDA_ERROR_INVALID_VALUE;
  *map = (CUtensorMap){{(uintptr_t)address}};
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current_gpu ? &contexts[current_gpu] : NULL;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current_gpu = context ? (int)(context - contexts) : 0;
  return CUDA_SUCCESS;
}
