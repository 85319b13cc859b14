// Compiling a user's CUDA C++ with NVRTC. It needs no GPU.
#pragma once

#include "core/device/compiler.h"
#include "cuda/jit/nvrtc.h"

// Also fills in the program's parameters. Release the binary even after a failure.
Status compile_kernel(const KernelSource *source, int capability, Binary *binary, Program *program);
