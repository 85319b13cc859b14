#include "core/device/device.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Device devices[MAX_GPUS + 1];
static Device cpu = {.backend = &cpu_backend, .label = "the CPU", .limit = SIZE_MAX};

Device *device_cpu(void) { return &cpu; }

Device *device_gpu(int index) { return &devices[index]; }

void device_define_gpu(int index, const Backend *backend, const Identity *identity) {
  Device *device = &devices[index];
  device->backend = backend;
  device->index = index;
  device->identity = *identity;
  device->limit = SIZE_MAX;
  snprintf(device->label, sizeof device->label, "GPU %d", index);
}

bool pci_from_text(const char *text, PciAddress *address) {
  unsigned parts[3];
  int count = 0;
  for (;; text++) {
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    if (digits == 0 || digits > 8 || count == 3) return false;
    parts[count++] = (unsigned)strtoul(text, NULL, 16);
    text += digits;
    if (*text != ':') break;
  }
  if (count < 2 || (*text && strcmp(text, ".0") != 0)) return false;
  *address = (PciAddress){count == 3 ? parts[0] : 0, parts[count - 2], parts[count - 1]};
  return true;
}

Text pci_text(PciAddress address) {
  return format_text("%08X:%02X:%02X.0", address.domain, address.bus, address.slot);
}

static int compare(unsigned a, unsigned b) { return (a > b) - (a < b); }

int pci_compare(PciAddress a, PciAddress b) {
  if (a.domain != b.domain) return compare(a.domain, b.domain);
  return a.bus != b.bus ? compare(a.bus, b.bus) : compare(a.slot, b.slot);
}
