// Compiling the source of a fused kernel, or finding it in the cache. It needs no GPU.
#pragma once

#include "cuda/jit/nvrtc.h"

// STATUS_UNAVAILABLE without NVRTC or the toolkit's headers. Release the binary even after a
// failure.
Status compile_fused(const char *source, int capability, Binary *binary);
