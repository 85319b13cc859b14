// What the core asks about this machine's GPUs. src/cuda/ answers; nothing here creates a context.
#pragma once

#include "core/device/device.h"

// Why something cannot be used.
typedef struct {
  const char *id; // "no-driver"
  char cause[384];
  const char *remedy;
} Problem;

// Always returns false, so that a check can end with it.
bool problem_set(Problem *problem, const char *id, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
// Makes "cause. Remedy" this thread's message, and returns STATUS_UNAVAILABLE.
Status problem_fail(const Problem *problem);

// An unknown value is 0 or NULL.
typedef struct {
  int multiprocessors, cores, clock_mhz;
  int memory_clock_mhz, bus_bits;
  const char *virtualization; // "none", "passthrough", "vgpu" or "host"
} Specification;

typedef enum { MODE_UNKNOWN, MODE_DEFAULT, MODE_EXCLUSIVE, MODE_PROHIBITED } ComputeMode;
enum { MAX_PROCESSES = 256, UNKNOWN = -1 };

typedef struct {
  int pid;      // in a container this may be the host's number for it
  bool service; // a display server, a program that only draws, or the MPS server
  double memory;
} Process;

// What changes while a program runs. An unknown number is UNKNOWN.
typedef struct {
  bool lost;
  ComputeMode mode;
  int mps;         // whether an MPS server stands between programs and the GPU
  bool integrated; // its memory is the host's, so programs that use no GPU fill it too
  double free_memory, used_memory;
  double utilization, temperature, power;
  int process_count;
  Process processes[MAX_PROCESSES];
} Activity;

// The parts of an Activity. Each costs a call into the driver.
enum {
  READ_MODE = 1,
  READ_MEMORY = 2,
  READ_UTILIZATION = 4,
  READ_TEMPERATURE = 8,
  READ_POWER = 16,
  READ_PROCESSES = 32, // and `mps`
  READ_ALL = 63,
};

// Lists the GPUs at the first call. With none, and unless `why` is NULL, says why.
int gpus_count(Problem *why);
// Initialises the driver, or says why no GPU can be started. A later fork cannot use CUDA.
Status gpus_start_driver(void);
// Whether this process has a context there, or is making one.
bool gpu_is_started(const Device *device);
// False for a GPU that is lost, that CUDA hides, or that this build has no code for.
bool gpu_is_supported(const Device *device, Problem *why);
// False if its compute mode turns this process away. Needs READ_MODE; `others` compute there.
bool gpu_admits(const Device *device, const Activity *activity, int others, Problem *why);
void gpu_specification(const Device *device, Specification *specification);
void gpu_activity(const Device *device, unsigned parts, Activity *activity);
// The driver's name for a process of an Activity, as it stands: make it harmless before showing it.
bool gpu_process_name(int pid, char *name, size_t size);

// The software between this module and the GPUs. An unknown value is 0 or empty.
typedef struct {
  const char *targets;     // "sm_90a compute_75"; NULL in a build without CUDA
  int runtime_version;     // 13000 for CUDA 13.0
  int driver_cuda_version; // the newest CUDA that the driver runs
  char driver_version[80]; // "580.65.06"
  char driver_path[256], runtime_path[256], blas_path[256], cudnn_path[256], solver_path[256];
  size_t blas_version, cudnn_version, solver_version;
  Problem cuda, nvml, blas; // each with a NULL id where that part works
} Installation;

// Initialises the driver and loads cuBLAS, cuDNN and cuSOLVER.
void gpus_examine(Installation *installation);
