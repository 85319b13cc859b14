#include "cuda/jit/nvrtc.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "core/base/library.h"

Nvrtc nvrtc;

#define SYMBOL(name) \
  { "nvrtc" #name, &nvrtc.name }
static const Symbol symbols[] = {SYMBOL(GetErrorString),
                                 SYMBOL(GetNumSupportedArchs),
                                 SYMBOL(GetSupportedArchs),
                                 SYMBOL(CreateProgram),
                                 SYMBOL(DestroyProgram),
                                 SYMBOL(AddNameExpression),
                                 SYMBOL(CompileProgram),
                                 SYMBOL(GetLoweredName),
                                 SYMBOL(GetProgramLogSize),
                                 SYMBOL(GetProgramLog),
                                 SYMBOL(GetCUBINSize),
                                 SYMBOL(GetCUBIN),
                                 SYMBOL(GetPTXSize),
                                 SYMBOL(GetPTX),
                                 {NULL}};
static Library library = {
    CUDART_VERSION >= 13000 ? "libnvrtc.so.13" : "libnvrtc.so.12",
    "Install NVRTC from the CUDA toolkit, or add its folder to LD_LIBRARY_PATH", symbols};

const char nvrtc_integers[] =
    "#pragma once\n"
    "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
    "typedef short int16_t; typedef unsigned short uint16_t;\n"
    "typedef int int32_t; typedef unsigned uint32_t;\n"
    "typedef long long int64_t, intptr_t; typedef unsigned long long uint64_t, uintptr_t;\n";

Status nvrtc_check(int result) {
  if (result == NVRTC_OUT_OF_MEMORY) return NO_HOST_MEMORY();
  return result ? FAIL(STATUS_FAILED, "NVRTC failed: %s", nvrtc.GetErrorString(result)) : STATUS_OK;
}

void nvrtc_destroy_unit(Unit *unit) {
  if (*unit) nvrtc.DestroyProgram(unit);
}

Status nvrtc_fetch(Unit unit, int (*get_size)(Unit, size_t *), int (*get)(Unit, char *),
                   char **bytes, size_t *size) {
  TRY(nvrtc_check(get_size(unit, size)));
  *bytes = calloc(1, *size + 1);
  if (!*bytes) return NO_HOST_MEMORY();
  return *size ? nvrtc_check(get(unit, *bytes)) : STATUS_OK;
}

// The newest architecture that NVRTC knows and the GPU can run.
static Status choose_target(int capability, int *target) {
  int count = 0;
  TRY(nvrtc_check(nvrtc.GetNumSupportedArchs(&count)));
  int known[count + 1];
  TRY(nvrtc_check(nvrtc.GetSupportedArchs(known)));
  *target = 0;
  for (int i = 0; i < count; i++)
    if (known[i] <= capability && known[i] > *target) *target = known[i];
  if (*target) return STATUS_OK;
  return FAIL(STATUS_UNAVAILABLE, "%s cannot compile for compute capability %d.%d", library.file,
              capability / 10, capability % 10);
}

Status nvrtc_open(int capability, Target *target) {
  TRY(library_load(&library));
  int known = 0;
  TRY(choose_target(capability, &known));
  target->is_exact = known == capability;
  // The code serves this GPU alone, so it may use what only this architecture has.
  target->option = target->is_exact ? format_text("-arch=sm_%d%s", known, known >= 90 ? "a" : "")
                                    : format_text("-arch=compute_%d", known);
  return STATUS_OK;
}

Status nvrtc_fetch_image(Unit unit, const Target *target, Binary *binary) {
  return nvrtc_fetch(unit, target->is_exact ? nvrtc.GetCUBINSize : nvrtc.GetPTXSize,
                     target->is_exact ? nvrtc.GetCUBIN : nvrtc.GetPTX, &binary->image,
                     &binary->size);
}

void binary_release(Binary *binary) {
  free(binary->image);
  free(binary->entry);
}
