// A stretch of a GPU's memory as the host last read it, so that a loop over x[i] waits only once.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/base/status.h"

typedef struct Memory Memory;

typedef struct {
  char *data;
  size_t capacity;
  size_t offset, bytes; // any write to the memory sets `bytes` to 0
  uint64_t taken_at;    // the place's `opaque_launches` then
  bool unread;          // the last copy has served only the read that made it
} HostCopy;

// Reads a GPU's memory. Unless the copy has the bytes, it waits for them.
Status host_copy_read(Memory *from, size_t offset, void *target, size_t bytes);
