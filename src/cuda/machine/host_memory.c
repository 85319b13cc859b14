#include "cuda/machine/host_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/machine/discovery.h"
#include "cuda/machine/nvml.h"

// NVML has no call for this, but each such chip has a compute capability of its own.
bool is_integrated(const Identity *gpu) {
  static const int capabilities[] = {53, 62, 72, 87, 101, 110, 121};
  for (size_t i = 0; i < sizeof capabilities / sizeof *capabilities; i++)
    if (gpu->capability == capabilities[i]) return true;
  return false;
}

Capacity host_capacity(void) {
  Capacity host = {0};
  cpu_backend.capacity(device_cpu(), &host);
  return host;
}

static int numa_node(const Device *device) {
#if CUDART_VERSION >= 12020
  int kind = cuda_known_attribute(device, cudaDevAttrNumaConfig, UNKNOWN);
  if (kind == cudaDeviceNumaConfigNone) return UNKNOWN;
  if (kind != UNKNOWN) return cuda_known_attribute(device, cudaDevAttrNumaId, UNKNOWN);
#endif
  return nvml_numa_node(&device->identity);
}

// The two lists of file pages. Unlike FilePages they leave out tmpfs, which cannot be dropped.
static size_t page_cache_on(int node) {
  FILE *file = fopen(format_text("/sys/devices/system/node/node%d/meminfo", node).text, "re");
  if (!file) return 0;
  static const char label[] = "ctive(file):";
  size_t bytes = 0;
  for (char line[128]; fgets(line, sizeof line, file);) {
    const char *found = strstr(line, label);
    if (found) bytes += strtoull(found + strlen(label), NULL, 10) << 10;
  }
  fclose(file);
  return bytes;
}

size_t free_with_page_cache(const Device *device, size_t free, size_t total) {
  if (is_integrated(&device->identity)) return host_capacity().free;
  int node = numa_node(device);
  if (node != UNKNOWN) free += page_cache_on(node);
  return free < total ? free : total;
}
