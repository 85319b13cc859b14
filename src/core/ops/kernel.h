// Users' own kernels: compiled for each device at its first use, and launched with arguments that
// are checked against their parameters.
#pragma once

#include "core/device/compiler.h"
#include "core/tensor/tensor.h"

typedef struct Kernel Kernel;

// Copies the source.
Status kernel_create(const KernelSource *source, Kernel **created);
void kernel_destroy(Kernel *kernel);
const char *kernel_name(const Kernel *kernel);
// Compiles it, unless it has been used there before.
Status kernel_program(Kernel *kernel, Place *place, const Program **program);

typedef struct {
  enum { GIVEN_TENSOR, GIVEN_BUFFER, GIVEN_NUMBER, GIVEN_BOOLEAN, GIVEN_BYTES } given;
  bool is_integer;      // of Lua 5.3
  const Tensor *tensor; // or the buffer; otherwise NULL
  Scalar number;        // or the boolean
  const char *bytes;
  size_t length;
} Argument;

Status kernel_launch(Kernel *kernel, Place *place, const Geometry *geometry,
                     const Argument *arguments, int count);

Text parameter_text(const Parameter *type); // "const float *"

// Checks an argument, and gives the address of the value to pass, which may lie in `slot`.
Status argument_encode(const Argument *argument, const Parameter *type, const Place *place,
                       uint64_t *slot, void **value);
