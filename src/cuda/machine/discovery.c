#include "cuda/machine/discovery.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/select/claim.h"
#include "cuda/driver.h"
#include "cuda/machine/diagnosis.h"
#include "cuda/machine/host_memory.h"
#include "cuda/machine/nvml.h"
#include "cuda/runtime.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;

// What CUDA shows, in its own order. It does not change once the driver is initialised.
static struct {
  atomic_bool asked;
  int count;
  Identity gpus[MAX_GPUS];
  Problem why; // with no GPU
} visible;

static enum { UNLISTED, LISTED_BY_NVML, LISTED_BY_CUDA } listing;
static int listed_count;
static bool forked_after_start;
static atomic_bool started[MAX_GPUS + 1];

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void note_fork_in_child(void) {
  forked_after_start = visible.asked && visible.count;
  unlock();
}

static void watch_forks(void) { pthread_atfork(lock, unlock, note_fork_in_child); }

static void enter(void) {
  pthread_once(&once, watch_forks);
  lock();
}

// Only the driver's own call is documented to give a MIG instance's UUID, and not its card's.
static void read_uuid(int ordinal, CUuuid uuid, char text[UUID_SIZE]) {
  CUdevice device;
  if (driver_load() == STATUS_OK && driver.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS)
    driver.cuDeviceGetUuid_v2(&uuid, device);
  text += snprintf(text, UUID_SIZE, "GPU");
  for (int i = 0; i < 16; i++) {
    bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    text += snprintf(text, 4, starts_group ? "-%02x" : "%02x", (unsigned char)uuid.bytes[i]);
  }
}

static Identity describe(int ordinal) {
  struct cudaDeviceProp properties;
  if (cudaGetDeviceProperties(&properties, ordinal) != cudaSuccess) {
    cudaGetLastError();
    return (Identity){.name = "unknown", .lost = true};
  }
  Identity gpu = {
      .pci = {properties.pciDomainID, properties.pciBusID, properties.pciDeviceID},
      .capability = 10 * properties.major + properties.minor,
      .total_memory = properties.totalGlobalMem,
  };
  snprintf(gpu.name, sizeof gpu.name, "%.95s", properties.name);
  read_uuid(ordinal, properties.uuid, gpu.uuid);
  return gpu;
}

static void ask_cuda(void) {
  if (visible.asked) return;
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess || count == 0) {
    cudaGetLastError();
    diagnose_no_gpu(error == cudaSuccess ? cudaErrorNoDevice : error, &visible.why);
    count = 0;
  }
  visible.count = count < MAX_GPUS ? count : MAX_GPUS;
  for (int ordinal = 0; ordinal < visible.count; ordinal++)
    visible.gpus[ordinal] = describe(ordinal);
  visible.asked = true;
}

// NVML works without CUDA's half of the driver, which may be missing, too old, a stub, or from
// another release. Only CUDA can then say whether it sees anything.
static bool driver_looks_sound(void) {
  if (driver_cuda_version() / 1000 < CUDART_VERSION / 1000) return false;
  char release[80];
  DriverFile file = driver_file();
  return !file.release[0] || !nvml_driver_version(release, sizeof release) ||
         strcmp(release, file.release) == 0;
}

// NVML's list is the right one unless MIG is on.
static int list_by_nvml(Identity gpus[MAX_GPUS]) {
  int count = nvml_list(gpus), working = 0;
  if (!count || !driver_looks_sound()) return 0;
  for (int i = 0; i < count; i++) {
    if (gpus[i].mig) return 0;
    working += !gpus[i].lost;
  }
  return working ? count : 0;
}

static int list_by_cuda(Identity gpus[MAX_GPUS], bool fenced) {
  ask_cuda();
  for (int count = 0; count < visible.count; count++) {
    Identity gpu = visible.gpus[count];
    if (!gpu.lost) nvml_identify(&gpu);
    // An insertion sort, which keeps the instances of one card in CUDA's order.
    int place = count;
    for (; !fenced && place > 0 && pci_compare(gpus[place - 1].pci, gpu.pci) > 0; place--)
      gpus[place] = gpus[place - 1];
    gpus[place] = gpu;
  }
  return visible.count;
}

static void list(void) {
  bool fenced = getenv("CUDA_VISIBLE_DEVICES") != NULL;
  // A parent may list and fork, and the child then set the variable: CUDA will obey it.
  bool outdated = listing == LISTED_BY_NVML && fenced && !visible.asked;
  if (listing != UNLISTED && !outdated) return;
  Identity gpus[MAX_GPUS];
  listed_count = fenced ? 0 : list_by_nvml(gpus);
  listing = listed_count ? LISTED_BY_NVML : LISTED_BY_CUDA;
  if (listing == LISTED_BY_CUDA) listed_count = list_by_cuda(gpus, fenced);
  for (int i = 0; i < listed_count; i++) {
    if (is_integrated(&gpus[i])) gpus[i].total_memory = host_capacity().total;
    device_define_gpu(i + 1, &cuda_backend, &gpus[i]);
  }
}

int gpus_count(Problem *why) {
  enter();
  list();
  int count = listed_count;
  unlock();
  if (!count && why) *why = visible.why;
  return count;
}

bool cuda_driver_works(Problem *why) {
  if (forked_after_start) return diagnose_fork(why);
  enter();
  list();
  ask_cuda();
  unlock();
  if (!visible.count) *why = visible.why;
  return visible.count;
}

Status gpus_start_driver(void) {
  Problem why;
  return cuda_driver_works(&why) ? STATUS_OK : problem_fail(&why);
}

Status cuda_check_fork(void) { return forked_after_start ? gpus_start_driver() : STATUS_OK; }

int cuda_known_ordinal(const Device *device) {
  if (!visible.asked || forked_after_start || device->identity.lost) return -1;
  if (device->index > listed_count) return -1;
  // CUDA's UUIDs do not tell "GPU-" from "MIG-".
  for (int ordinal = 0; ordinal < visible.count; ordinal++)
    if (strcmp(visible.gpus[ordinal].uuid + 4, device->identity.uuid + 4) == 0) return ordinal;
  return -1;
}

int cuda_known_attribute(const Device *device, enum cudaDeviceAttr name, int otherwise) {
  int ordinal = cuda_known_ordinal(device), value;
  if (ordinal < 0) return otherwise;
  if (cudaDeviceGetAttribute(&value, name, ordinal) == cudaSuccess) return value;
  cudaGetLastError();
  return otherwise;
}

bool gpu_is_started(const Device *device) { return started[device->index] && !forked_after_start; }

bool cuda_hides(const Device *device) {
  return visible.asked && visible.count && !forked_after_start && cuda_known_ordinal(device) < 0;
}

Status cuda_ordinal(const Device *device, int *ordinal) {
  Problem why;
  if (!cuda_driver_works(&why) || !gpu_is_supported(device, &why)) return problem_fail(&why);
  *ordinal = cuda_known_ordinal(device);
  // A sandbox that forbids claims must not keep the GPU from being used.
  claim_raise(device, CLAIM_SHARED);
  started[device->index] = true;
  return STATUS_OK;
}

Status cuda_explain_start(const Device *device, int error) {
  Problem why;
  started[device->index] = false;
  claim_lower(device, CLAIM_NONE);
  diagnose_start(device, (cudaError_t)error, &why);
  return problem_fail(&why);
}
