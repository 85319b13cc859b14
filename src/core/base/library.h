// Shared libraries that are opened at first use and stay open for the life of the process.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "core/base/status.h"

typedef struct {
  const char *name;
  void *slot;    // the address of the function pointer to fill
  bool optional; // left NULL where the library lacks it
} Symbol;

typedef struct {
  const char *file;         // "libopenblas.so.0"
  const char *remedy;       // what to do when it is missing
  const Symbol *symbols;    // ends with a NULL name
  const char *preferred[2]; // better builds of it, which are tried first
  atomic_bool loaded;
} Library;

// Thread-safe, and one atomic read after the first success.
Status library_load(Library *library);

// Where the library that defines `symbol` was loaded from; empty if it cannot be loaded.
void library_path(const char *file, const char *symbol, char *path, size_t size);
