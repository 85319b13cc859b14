// NVRTC, which compiles CUDA C++ while the program runs. It is opened at first use, and needs no
// GPU.
#pragma once

#include <stdbool.h>

#include "core/base/status.h"
#include "core/base/text.h"

// What is used of nvrtc.h, which a toolkit need not have. Every function returns 0 on success.
typedef struct NvrtcProgram *Unit;
enum { NVRTC_OUT_OF_MEMORY = 1 };

typedef struct {
  const char *(*GetErrorString)(int result);
  int (*GetNumSupportedArchs)(int *count);
  int (*GetSupportedArchs)(int *capabilities);
  int (*CreateProgram)(Unit *unit, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names);
  int (*DestroyProgram)(Unit *unit);
  int (*AddNameExpression)(Unit unit, const char *expression);
  int (*CompileProgram)(Unit unit, int option_count, const char *const *options);
  int (*GetLoweredName)(Unit unit, const char *expression, const char **name);
  int (*GetProgramLogSize)(Unit unit, size_t *size), (*GetProgramLog)(Unit unit, char *log);
  int (*GetCUBINSize)(Unit unit, size_t *size), (*GetCUBIN)(Unit unit, char *image);
  int (*GetPTXSize)(Unit unit, size_t *size), (*GetPTX)(Unit unit, char *image);
} Nvrtc;
extern Nvrtc nvrtc;

typedef struct {
  Text option;   // names the architecture
  bool is_exact; // NVRTC knows this GPU
} Target;

Status nvrtc_open(int capability, Target *target);
Status nvrtc_check(int result);

void nvrtc_destroy_unit(Unit *unit);
#define OWNED_UNIT __attribute__((cleanup(nvrtc_destroy_unit))) Unit

typedef struct {
  char *image; // machine code, or PTX for a GPU that is newer than NVRTC
  size_t size;
  char *entry; // the kernel's name there
} Binary;

// The bytes end with a zero, and the caller frees them.
Status nvrtc_fetch(Unit unit, int (*get_size)(Unit, size_t *), int (*get)(Unit, char *),
                   char **bytes, size_t *size);
Status nvrtc_fetch_image(Unit unit, const Target *target, Binary *binary);
void binary_release(Binary *binary);

// A <stdint.h>, which NVRTC lacks. The types are those of CUDA's own <cuda/std/cstdint>.
extern const char nvrtc_integers[];
