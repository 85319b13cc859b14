#include "core/base/dtype.h"

#include <string.h>

#define NAME(name, CONSTANT, Stored, Value) #name,
static const char *const names[] = {DTYPES(NAME)};

const char *dtype_name(Dtype dtype) { return names[dtype]; }

bool dtype_from_name(const char *name, Dtype *dtype) {
  for (int candidate = 0; candidate < DTYPE_COUNT; candidate++) {
    *dtype = (Dtype)candidate;
    if (strcmp(name, names[candidate]) == 0) return true;
  }
  return false;
}

Dtype compute_dtype(Dtype dtype) {
  if (dtype_size(dtype) >= sizeof(float)) return dtype;
  return dtype_is_float(dtype) ? DTYPE_FLOAT32 : DTYPE_INT32;
}
