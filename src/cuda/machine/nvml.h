// NVML, the library behind nvidia-smi. It needs no context, ignores CUDA_VISIBLE_DEVICES, and
// leaves a process free to fork. Any of its answers may be missing.
#pragma once

#include "core/device/gpus.h"

enum {
  NVML_NO_PERMISSION = 4,
  NVML_NO_LIBRARY = 12,
  NVML_VERSION_MISMATCH = 18,
  NVML_UNKNOWN = 999
};

// Returns 0, or NVML's error.
int nvml_start(void);
const char *nvml_error_text(int error);
bool nvml_driver_version(char *version, size_t size);

// Fills `gpus` in nvidia-smi's order. `mig` there means that the GPU is partitioned.
int nvml_list(Identity gpus[MAX_GPUS]);
// Adds what NVML knows to a GPU that CUDA listed, and corrects the prefix of a MIG instance's UUID.
void nvml_identify(Identity *gpu);

// UNKNOWN unless the GPU's memory is a NUMA node of the host.
int nvml_numa_node(const Identity *gpu);

// These leave alone what NVML does not know.
void nvml_specification(const Identity *gpu, Specification *specification);
void nvml_activity(const Identity *gpu, unsigned parts, Activity *activity);
