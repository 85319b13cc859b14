// Compiled kernels in the user's cache folder. Whatever goes wrong here costs only a compilation.
#pragma once

#include <stdint.h>

#include "cuda/jit/nvrtc.h"

// `key` is all that the code depends on.
bool cache_load(const char *key, Binary *binary);
void cache_store(const char *key, const Binary *binary);

uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t count);
