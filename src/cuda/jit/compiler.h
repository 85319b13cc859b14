// Compiling a user's CUDA C++ with NVRTC. It needs no GPU.
#pragma once

#include "core/device/compiler.h"

typedef struct {
  char *image; // machine code, or PTX for a GPU that is newer than NVRTC
  size_t size;
  char *entry; // the kernel's name there
} Binary;

// Also fills in the program's parameters. Release the binary even after a failure.
Status compile_kernel(const KernelSource *source, int capability, Binary *binary, Program *program);
void binary_release(Binary *binary);
