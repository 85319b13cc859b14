#include "cuda/machine/nvml.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/base/library.h"

// Not every toolkit has nvml.h, so the little that is needed is declared here.
typedef struct NvmlDevice *Handle;
typedef struct {
  char short_text[16];
  unsigned domain, bus, slot, device_id, subsystem_id;
  char text[32];
} PciInfo;
typedef struct {
  unsigned version;
  unsigned long long total, reserved, free, used;
} MemoryInfo;
// Of the _v2 calls. The _v3 ones take a longer record in drivers 535.43 to 535.86, and 535.98 has
// none of them.
typedef struct {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
} ProcessInfo;
typedef int (*ProcessQuery)(Handle, unsigned *, ProcessInfo *);

enum { NOT_FOUND = 6, GPU_IS_LOST = 15, CLOCK_SM = 1, CLOCK_MEMORY = 2, SENSOR_DIE = 0 };

#define FUNCTIONS(X)                                                           \
  X(Init_v2, void)                                                             \
  X(SystemGetDriverVersion, char *, unsigned)                                  \
  X(SystemGetProcessName, unsigned, char *, unsigned)                          \
  X(DeviceGetCount_v2, unsigned *)                                             \
  X(DeviceGetHandleByIndex_v2, unsigned, Handle *)                             \
  X(DeviceGetHandleByUUID, const char *, Handle *)                             \
  X(DeviceGetDeviceHandleFromMigDeviceHandle, Handle, Handle *)                \
  X(DeviceGetMaxMigDeviceCount, Handle, unsigned *)                            \
  X(DeviceGetMigDeviceHandleByIndex, Handle, unsigned, Handle *)               \
  X(DeviceGetNumaNodeId, Handle, unsigned *)                                   \
  X(DeviceGetIndex, Handle, unsigned *)                                        \
  X(DeviceGetUUID, Handle, char *, unsigned)                                   \
  X(DeviceGetName, Handle, char *, unsigned)                                   \
  X(DeviceGetPciInfo_v3, Handle, PciInfo *)                                    \
  X(DeviceGetCudaComputeCapability, Handle, int *, int *)                      \
  X(DeviceGetMigMode, Handle, unsigned *, unsigned *)                          \
  X(DeviceGetVirtualizationMode, Handle, unsigned *)                           \
  X(DeviceGetNumGpuCores, Handle, unsigned *)                                  \
  X(DeviceGetMaxClockInfo, Handle, int, unsigned *)                            \
  X(DeviceGetMemoryBusWidth, Handle, unsigned *)                               \
  X(DeviceGetComputeMode, Handle, unsigned *)                                  \
  X(DeviceGetMemoryInfo_v2, Handle, MemoryInfo *)                              \
  X(DeviceGetUtilizationRates, Handle, unsigned *)                             \
  X(DeviceGetTemperature, Handle, int, unsigned *)                             \
  X(DeviceGetPowerUsage, Handle, unsigned *)                                   \
  X(DeviceGetComputeRunningProcesses_v2, Handle, unsigned *, ProcessInfo *)    \
  X(DeviceGetMPSComputeRunningProcesses_v2, Handle, unsigned *, ProcessInfo *) \
  X(DeviceGetGraphicsRunningProcesses_v2, Handle, unsigned *, ProcessInfo *)

#define POINTER(name, ...) int (*name)(__VA_ARGS__);
static struct {
  FUNCTIONS(POINTER)
  const char *(*ErrorString)(int);
} nvml;

#define SYMBOL(name, ...) {"nvml" #name, &nvml.name, true},
static const Symbol symbols[] = {FUNCTIONS(SYMBOL) SYMBOL(ErrorString){NULL}};
static Library library = {"libnvidia-ml.so.1", "Install the NVIDIA driver's utilities", symbols};

#define CALL(name, ...) (nvml.name ? nvml.name(__VA_ARGS__) : NVML_NO_LIBRARY)
#define KNOWS(name, ...) (CALL(name, __VA_ARGS__) == 0)

int nvml_start(void) {
  // A forked child has to initialise NVML again. Two threads that both do so only add a reference.
  static atomic_int started_in, outcome;
  if (started_in != getpid()) {
    outcome = library_load(&library) == STATUS_OK ? CALL(Init_v2) : NVML_NO_LIBRARY;
    started_in = getpid();
  }
  return outcome;
}

const char *nvml_error_text(int error) {
  return nvml.ErrorString ? nvml.ErrorString(error) : "libnvidia-ml.so.1 cannot be loaded";
}

bool nvml_driver_version(char *version, size_t size) {
  return nvml_start() == 0 && KNOWS(SystemGetDriverVersion, version, (unsigned)size);
}

bool gpu_process_name(int pid, char *name, size_t size) {
  return nvml_start() == 0 && KNOWS(SystemGetProcessName, (unsigned)pid, name, (unsigned)size);
}

static bool read_memory(Handle handle, MemoryInfo *memory) {
  *memory = (MemoryInfo){.version = sizeof *memory | 2U << 24};
  return KNOWS(DeviceGetMemoryInfo_v2, handle, memory) && memory->total;
}

static void read_identity(Handle handle, Identity *gpu) {
  gpu->lost = !KNOWS(DeviceGetUUID, handle, gpu->uuid, sizeof gpu->uuid);
  if (!KNOWS(DeviceGetName, handle, gpu->name, sizeof gpu->name)) strcpy(gpu->name, "unknown");
  PciInfo pci;
  if (KNOWS(DeviceGetPciInfo_v3, handle, &pci))
    gpu->pci = (PciAddress){pci.domain, pci.bus, pci.slot};
  int major, minor;
  if (KNOWS(DeviceGetCudaComputeCapability, handle, &major, &minor))
    gpu->capability = 10 * major + minor;
  MemoryInfo memory;
  if (read_memory(handle, &memory)) gpu->total_memory = memory.total;
  unsigned mode, pending;
  gpu->mig = KNOWS(DeviceGetMigMode, handle, &mode, &pending) && mode;
}

int nvml_list(Identity gpus[MAX_GPUS]) {
  unsigned total;
  int count = 0;
  if (nvml_start() != 0 || !KNOWS(DeviceGetCount_v2, &total)) return 0;
  for (unsigned index = 0; index < total && count < MAX_GPUS; index++) {
    Handle handle;
    int error = CALL(DeviceGetHandleByIndex_v2, index, &handle);
    if (error == NVML_NO_PERMISSION) continue;
    gpus[count] = (Identity){.name = "unknown", .smi_row = (int)index + 1, .lost = true};
    if (!error) read_identity(handle, &gpus[count]);
    count++;
  }
  return count;
}

static bool has_uuid(Handle handle, const char *uuid) {
  char found[UUID_SIZE];
  return KNOWS(DeviceGetUUID, handle, found, sizeof found) && strcmp(found, uuid) == 0;
}

static bool find_on_card(Handle card, const char *uuid, Handle *handle) {
  if (has_uuid(*handle = card, uuid)) return true;
  unsigned places;
  if (!KNOWS(DeviceGetMaxMigDeviceCount, card, &places)) return false;
  for (unsigned place = 0; place < places; place++)
    if (KNOWS(DeviceGetMigDeviceHandleByIndex, card, place, handle) && has_uuid(*handle, uuid))
      return true;
  return false;
}

// NVML's own search fails if any GPU is lost or lacks power, so then each card is asked in turn.
static bool find(const char *uuid, Handle *handle) {
  if (nvml_start() != 0) return false;
  int error = CALL(DeviceGetHandleByUUID, uuid, handle);
  unsigned total;
  if (!error || error == NOT_FOUND || !KNOWS(DeviceGetCount_v2, &total)) return !error;
  for (unsigned index = 0; index < total; index++) {
    Handle card;
    if (KNOWS(DeviceGetHandleByIndex_v2, index, &card) && find_on_card(card, uuid, handle))
      return true;
  }
  return false;
}

static bool is_lost(const Identity *gpu) {
  Handle card;
  char uuid[UUID_SIZE];
  if (!gpu->smi_row || nvml_start() != 0) return false;
  int error = CALL(DeviceGetHandleByIndex_v2, (unsigned)gpu->smi_row - 1, &card);
  return (error ? error : CALL(DeviceGetUUID, card, uuid, sizeof uuid)) == GPU_IS_LOST;
}

// The card itself: for a MIG instance, the GPU that it is a part of.
static Handle card_of(const Identity *gpu, Handle handle) {
  Handle card;
  return gpu->mig && KNOWS(DeviceGetDeviceHandleFromMigDeviceHandle, handle, &card) ? card : handle;
}

void nvml_identify(Identity *gpu) {
  Handle handle;
  if (!find(gpu->uuid, &handle)) {
    char instance[UUID_SIZE];
    snprintf(instance, sizeof instance, "MIG-%.36s", gpu->uuid + 4);
    if (!find(instance, &handle)) return;
    memcpy(gpu->uuid, instance, sizeof instance);
    gpu->mig = true;
  }
  unsigned index;
  if (KNOWS(DeviceGetIndex, card_of(gpu, handle), &index)) gpu->smi_row = (int)index + 1;
  MemoryInfo memory;
  if (read_memory(handle, &memory)) gpu->total_memory = memory.total;
}

void nvml_specification(const Identity *gpu, Specification *specification) {
  static const char *const modes[] = {"none", "passthrough", "vgpu", "host", "host"};
  Handle handle;
  unsigned value;
  if (!find(gpu->uuid, &handle)) return;
  Handle card = card_of(gpu, handle);
  if (KNOWS(DeviceGetVirtualizationMode, card, &value) && value < sizeof modes / sizeof *modes)
    specification->virtualization = modes[value];
  if (KNOWS(DeviceGetMaxClockInfo, card, CLOCK_SM, &value)) specification->clock_mhz = (int)value;
  if (KNOWS(DeviceGetMaxClockInfo, card, CLOCK_MEMORY, &value))
    specification->memory_clock_mhz = (int)value;
  if (gpu->mig) return;
  if (KNOWS(DeviceGetNumGpuCores, handle, &value)) specification->cores = (int)value;
  if (KNOWS(DeviceGetMemoryBusWidth, handle, &value)) specification->bus_bits = (int)value;
}

int nvml_numa_node(const Identity *gpu) {
  Handle handle;
  unsigned node;
  return find(gpu->uuid, &handle) && KNOWS(DeviceGetNumaNodeId, handle, &node) ? (int)node
                                                                               : UNKNOWN;
}

static bool is_listed(const Activity *activity, int count, unsigned pid) {
  for (int i = 0; i < count; i++)
    if (activity->processes[i].pid == (int)pid) return true;
  return false;
}

// Returns how many processes the query found, or UNKNOWN.
static int add_processes(ProcessQuery query, Handle handle, bool service, Activity *activity) {
  ProcessInfo found[MAX_PROCESSES];
  unsigned count = MAX_PROCESSES;
  if (!query || query(handle, &count, found) != 0) return UNKNOWN;
  if (activity->process_count == UNKNOWN) activity->process_count = 0;
  int earlier = activity->process_count;
  for (unsigned i = 0; i < count && activity->process_count < MAX_PROCESSES; i++) {
    if (is_listed(activity, earlier, found[i].pid)) continue;
    double memory = found[i].memory == ULLONG_MAX ? UNKNOWN : (double)found[i].memory;
    activity->processes[activity->process_count++] = (Process){(int)found[i].pid, service, memory};
  }
  return (int)count;
}

static void read_processes(Handle handle, Activity *activity) {
  if (add_processes(nvml.DeviceGetComputeRunningProcesses_v2, handle, false, activity) == UNKNOWN)
    return;
  activity->mps = false;
  for (int i = 0; i < activity->process_count; i++) {
    char name[256];
    Process *process = &activity->processes[i];
    if (gpu_process_name(process->pid, name, sizeof name) && strstr(name, "nvidia-cuda-mps-server"))
      activity->mps = process->service = true;
  }
  if (add_processes(nvml.DeviceGetMPSComputeRunningProcesses_v2, handle, false, activity) > 0)
    activity->mps = true;
  add_processes(nvml.DeviceGetGraphicsRunningProcesses_v2, handle, true, activity);
}

void nvml_activity(const Identity *gpu, unsigned parts, Activity *activity) {
  static const ComputeMode modes[] = {MODE_DEFAULT, MODE_EXCLUSIVE, MODE_PROHIBITED,
                                      MODE_EXCLUSIVE};
  Handle handle;
  if (!find(gpu->uuid, &handle)) {
    activity->lost = is_lost(gpu);
    return;
  }
  Handle card = card_of(gpu, handle);
  unsigned value, rates[2];
  MemoryInfo memory;
  if (parts & READ_MODE) {
    int error = CALL(DeviceGetComputeMode, card, &value);
    if (error == GPU_IS_LOST) activity->lost = true;
    if (!error && value < sizeof modes / sizeof *modes) activity->mode = modes[value];
  }
  if (parts & READ_MEMORY && read_memory(handle, &memory)) {
    activity->free_memory = (double)memory.free;
    activity->used_memory = (double)memory.used;
  }
  if (parts & READ_UTILIZATION && KNOWS(DeviceGetUtilizationRates, handle, rates))
    activity->utilization = rates[0];
  if (parts & READ_TEMPERATURE && KNOWS(DeviceGetTemperature, card, SENSOR_DIE, &value))
    activity->temperature = value;
  if (parts & READ_POWER && KNOWS(DeviceGetPowerUsage, card, &value)) activity->power = value / 1e3;
  if (parts & READ_PROCESSES) read_processes(handle, activity);
}
