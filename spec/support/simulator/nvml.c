// NVML. A handle is a GPU's number. Settings are read again at each lookup, so that a spec can
// change the machine under a running program.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "machine.h"

enum {
  UNINITIALIZED = 1,
  NOT_SUPPORTED = 3,
  NO_PERMISSION = 4,
  NOT_FOUND = 6,
  INSUFFICIENT_SIZE = 7,
  FUNCTION_NOT_FOUND = 13,
  GPU_IS_LOST = 15,
  VERSION_MISMATCH = 25
};

typedef intptr_t Handle;
typedef struct {
  char short_text[16];
  unsigned domain, bus, slot, device_id, subsystem_id;
  char text[32];
} PciInfo;
typedef struct {
  unsigned version;
  unsigned long long total, reserved, free, used;
} MemoryInfo;
typedef struct {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
} ProcessInfo;

static int started_in;

// `unsupported` lists, by a part of their names, the calls that a GPU cannot answer.
static int check(Handle handle, const char *call) {
  int gpu = (int)handle;
  if (started_in != getpid()) return UNINITIALIZED;
  if (number(gpu, "forbidden")) return NO_PERMISSION;
  if (number(gpu, "lost")) return GPU_IS_LOST;
  char part[64];
  int length = 0;
  for (const char *next = setting(gpu, "unsupported");
       next && sscanf(next, "%63s%n", part, &length) == 1; next += length)
    if (strstr(call, part)) return NOT_SUPPORTED;
  return 0;
}

#define ASK(handle)                                         \
  LOCKED;                                                   \
  int gpu = (int)(handle), error = check(handle, __func__); \
  if (error) return error

static int give_text(const char *text, char *out, unsigned size) {
  if (!text) return NOT_FOUND;
  return (unsigned)snprintf(out, size, "%s", text) < size ? 0 : INSUFFICIENT_SIZE;
}

EXPORT int nvmlInit_v2(void) {
  LOCKED;
  if (setting(0, "nvmlError")) return (int)number(0, "nvmlError");
  started_in = getpid();
  return 0;
}

EXPORT const char *nvmlErrorString(int error) {
  return error == 9 ? "Driver Not Loaded" : "Unknown Error";
}

EXPORT int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  ASK(0);
  return give_text(setting(gpu, "driver"), version, size);
}

EXPORT int nvmlSystemGetProcessName(unsigned pid, char *name, unsigned size) {
  ASK(0);
  char key[32];
  snprintf(key, sizeof key, "process%u", pid);
  return give_text(setting(gpu, key), name, size);
}

EXPORT int nvmlDeviceGetCount_v2(unsigned *count) {
  ASK(0);
  reload_settings();
  for (gpu = 1; setting(gpu, "uuid") && card_of(gpu) == gpu; gpu++) continue;
  *count = (unsigned)gpu - 1;
  return 0;
}

EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
  ASK(index + 1);
  *handle = gpu;
  return 0;
}

EXPORT int nvmlDeviceGetHandleByUUID(const char *uuid, Handle *handle) {
  ASK(0);
  reload_settings();
  // As nvml.h has it, any lost GPU fails the search.
  for (gpu = 1; setting(gpu, "uuid"); gpu++)
    if (number(gpu, "lost")) return GPU_IS_LOST;
  for (gpu = 1; setting(gpu, "uuid"); gpu++)
    if (strcmp(setting(gpu, "uuid"), uuid) == 0) return check(*handle = gpu, __func__);
  return NOT_FOUND;
}

EXPORT int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Handle instance, Handle *card) {
  ASK(instance);
  *card = card_of(gpu);
  return *card == instance ? NOT_SUPPORTED : 0;
}

EXPORT int nvmlDeviceGetMaxMigDeviceCount(Handle card, unsigned *count) {
  ASK(card);
  *count = number(gpu, "mig") ? 7 : 0;
  return 0;
}

EXPORT int nvmlDeviceGetMigDeviceHandleByIndex(Handle card, unsigned index, Handle *instance) {
  ASK(card);
  for (*instance = gpu + 1; setting((int)*instance, "uuid"); ++*instance)
    if (card_of((int)*instance) == gpu && index-- == 0) return 0;
  return NOT_FOUND;
}

EXPORT int nvmlDeviceGetNumaNodeId(Handle handle, unsigned *node) {
  ASK(handle);
  *node = (unsigned)number(gpu, "numaNode");
  return setting(gpu, "numaNode") ? 0 : NOT_SUPPORTED;
}

EXPORT int nvmlDeviceGetUUID(Handle handle, char *uuid, unsigned size) {
  ASK(handle);
  return give_text(setting(gpu, "uuid"), uuid, size);
}

EXPORT int nvmlDeviceGetName(Handle handle, char *name, unsigned size) {
  ASK(handle);
  return give_text(setting(gpu, "name"), name, size);
}

EXPORT int nvmlDeviceGetPciInfo_v3(Handle handle, PciInfo *pci) {
  ASK(handle);
  *pci = (PciInfo){.bus = (unsigned)number(gpu, "bus")};
  return 0;
}

EXPORT int nvmlDeviceGetCudaComputeCapability(Handle handle, int *major, int *minor) {
  ASK(handle);
  *major = (int)number(gpu, "capability") / 10;
  *minor = (int)number(gpu, "capability") % 10;
  return 0;
}

EXPORT int nvmlDeviceGetMigMode(Handle handle, unsigned *mode, unsigned *pending) {
  ASK(handle);
  *mode = *pending = (unsigned)number(gpu, "mig");
  return 0;
}

// A figure of a whole card, which a MIG instance does not have.
#define CARD_FIGURE(name, expression, ...)                     \
  EXPORT int nvmlDeviceGet##name(Handle handle, __VA_ARGS__) { \
    ASK(handle);                                               \
    if (card_of(gpu) != gpu) return NOT_SUPPORTED;             \
    *value = (unsigned)(expression);                           \
    return 0;                                                  \
  }
CARD_FIGURE(Index, gpu - 1, unsigned *value)
CARD_FIGURE(VirtualizationMode, number(gpu, "virtualization"), unsigned *value)
CARD_FIGURE(NumGpuCores, number(gpu, "cores"), unsigned *value)
CARD_FIGURE(MaxClockInfo, number(gpu, clock == 2 ? "memoryMHz" : "clockMHz"), int clock,
            unsigned *value)
CARD_FIGURE(MemoryBusWidth, number(gpu, "busBits"), unsigned *value)
CARD_FIGURE(ComputeMode, number(gpu, "computeMode"), unsigned *value)
CARD_FIGURE(UtilizationRates, number(gpu, "utilization"), unsigned *value)
CARD_FIGURE(Temperature, number(gpu, "temperature"), int sensor __attribute__((unused)),
            unsigned *value)
CARD_FIGURE(PowerUsage, number(gpu, "power") * 1e3, unsigned *value)

EXPORT int nvmlDeviceGetMemoryInfo_v2(Handle handle, MemoryInfo *memory) {
  ASK(handle);
  if (memory->version != (sizeof *memory | 2U << 24)) return VERSION_MISMATCH;
  if (number(gpu, "integrated")) return NOT_SUPPORTED;
  memory->total = (unsigned long long)number(gpu, "memory");
  memory->reserved = 0;
  memory->free = reported_free_bytes(gpu);
  memory->used = memory->total - memory->free;
  return 0;
}

typedef int Lister(int gpu, Tenant tenants[MOST_TENANTS]);

// Under MPS only the server is listed here, and its clients apart.
static int list_computing(int gpu, Tenant tenants[MOST_TENANTS]) {
  tenants[0] = (Tenant){(int)number(gpu, "mps"), gpu, 28 << 20};
  return number(0, "hideProcesses") ? 0 : tenants[0].pid ? 1 : list_tenants(gpu, tenants);
}

static int list_mps_clients(int gpu, Tenant tenants[MOST_TENANTS]) {
  return number(gpu, "mps") ? list_tenants(gpu, tenants) : 0;
}

static int list_drawing(int gpu, Tenant tenants[MOST_TENANTS]) {
  tenants[0] = (Tenant){(int)number(gpu, "display"), gpu, 4 << 20};
  return tenants[0].pid ? 1 : 0;
}

// Drivers 535.43 to 535.86 lengthened the record of the _v3 calls, and 535.98 dropped the calls.
static int give_processes(int gpu, Lister *lister, int version, unsigned *room, char *list) {
  const char *driver = setting(0, "driver");
  long minor = version == 3 && strncmp(driver, "535.", 4) == 0 ? strtol(driver + 4, NULL, 10) : 0;
  if (minor == 98) return FUNCTION_NOT_FOUND;
  size_t record = minor >= 43 && minor <= 86 ? 32 : sizeof(ProcessInfo);
  Tenant tenants[MOST_TENANTS];
  int count = lister(gpu, tenants);
  bool fits = (unsigned)count <= *room;
  *room = (unsigned)count;
  for (int i = 0; fits && i < count; i++)
    *(ProcessInfo *)memset(list + i * record, 0, record) =
        (ProcessInfo){(unsigned)(tenants[i].pid + number(0, "pidOffset")),
                      number(0, "hideProcessMemory") ? ULLONG_MAX : tenants[i].bytes};
  return fits ? 0 : INSUFFICIENT_SIZE;
}

#define PROCESS_QUERY(kind, version, lister)                                                 \
  EXPORT int nvmlDeviceGet##kind##RunningProcesses_v##version(Handle handle, unsigned *room, \
                                                              void *list) {                  \
    ASK(handle);                                                                             \
    return give_processes(gpu, lister, version, room, list);                                 \
  }
#define PROCESS_QUERIES(kind, lister) PROCESS_QUERY(kind, 2, lister) PROCESS_QUERY(kind, 3, lister)
PROCESS_QUERIES(Compute, list_computing)
PROCESS_QUERIES(MPSCompute, list_mps_clients)
PROCESS_QUERIES(Graphics, list_drawing)
