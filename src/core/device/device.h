// The devices of this process. They are never freed, and every thread sees the same ones.
#pragma once

#include <stdatomic.h>

#include "core/base/text.h"
#include "core/device/backend.h"

enum { MAX_GPUS = 64, NAME_SIZE = 96, UUID_SIZE = 48 };

typedef struct {
  unsigned domain, bus, slot;
} PciAddress;

// What listing learns about a GPU. An unknown value is 0 or empty.
typedef struct {
  size_t total_memory;
  PciAddress pci;
  int smi_row;    // nvidia-smi's index, plus 1
  int capability; // 90 for compute capability 9.0
  bool mig;
  bool lost; // it keeps its number, so that the others keep theirs
  char name[NAME_SIZE];
  char uuid[UUID_SIZE]; // "GPU-…" or "MIG-…"
} Identity;

struct Device {
  const Backend *backend;
  int index;         // a GPU's number, from 1; 0 for the CPU
  atomic_int states; // how many of this process's Lua states have chosen it
  char label[16];    // for messages: "GPU 2", "the CPU"

  // Bytes in this process's tensors, buffers and scratch. A limit of SIZE_MAX is none.
  atomic_size_t used, peak, limit;

  Identity identity;
};

Device *device_cpu(void);
// `index` is from 1 to what `gpus_count` gave.
Device *device_gpu(int index);
// For the listing: makes `identity` GPU number `index`.
void device_define_gpu(int index, const Backend *backend, const Identity *identity);

// Reads "0000:3b:00.0", "3B:00.0" or "3b:00".
bool pci_from_text(const char *text, PciAddress *address);
Text pci_text(PciAddress address); // as nvidia-smi writes it
int pci_compare(PciAddress a, PciAddress b);
