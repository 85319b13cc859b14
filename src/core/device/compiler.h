// The backend's interface for compiling and launching users' own kernels at run time.
#pragma once

#include <stdint.h>

#include "core/device/backend.h"

enum { MAX_PARAMETERS = 128, MAX_COMPILER_OPTIONS = 64 };

typedef struct {
  const char *source;
  const char *name; // as C++ spells it: "scale", "blur::rows<float, 4>"
  const char *const *options;
  int option_count;
} KernelSource;

// The compiler's prelude gives these numbers too.
typedef enum {
  VALUE_OTHER, // a struct, or a pointer that is pointed to
  VALUE_VOID,
  VALUE_BOOL,
  VALUE_SIGNED,
  VALUE_UNSIGNED,
  VALUE_REAL,
  VALUE_FLOAT16,
  VALUE_BFLOAT16,
} ValueKind;

// A parameter's type. For a pointer, the rest describes what it points to.
typedef struct {
  bool is_pointer, is_const;
  ValueKind kind;
  size_t lane_bytes; // 4 for both float and float4
  size_t bytes, alignment;
} Parameter;

// A kernel that is loaded on one device. It stays for the life of the process, and so outlives
// queued work and graphs: unloading would wait for the whole device.
typedef struct {
  Device *device;
  void *function;
  int max_threads, registers;
  int static_shared, max_shared; // the second is what a launch may add to the first
  bool prints;
  int parameter_count;
  Parameter parameters[MAX_PARAMETERS];
} Program;

typedef struct {
  int64_t grid[3], block[3];
  size_t shared;
} Geometry;

enum { MAX_ARGUMENT_BYTES = 32764 }; // CUDA's limit

// The arguments' values follow one another, and a task's plan ends after the last.
typedef struct {
  const Program *program;
  Geometry geometry;
  char arguments[MAX_ARGUMENT_BYTES];
} KernelPlan;

static inline size_t argument_bytes(const Parameter *parameter) {
  return parameter->is_pointer ? sizeof(void *) : parameter->bytes;
}

struct Compiler {
  Status (*load)(Device *device, const KernelSource *source, const Program **program);
  Operation launch;
};
