// Reading and writing runs of any floating dtype as doubles.
#pragma once

#include "cpu/convert.h"
#include "cpu/vectors.h"

enum { RUN_LENGTH = 512 };

// How many to take next, of `total`.
static inline int run_length(int64_t start, int64_t total) {
  return total - start < RUN_LENGTH ? (int)(total - start) : RUN_LENGTH;
}

static inline void load_reals(double *reals, Dtype dtype, const void *data, int64_t start,
                              int64_t count) {
  convert_elements(DTYPE_FLOAT64, reals, 1, dtype, (const char *)data + start * dtype_size(dtype),
                   1, count);
}

// The same, or `absent` throughout if there is no data.
static inline void load_reals_or(double absent, double *reals, Dtype dtype, const void *data,
                                 int64_t start, int64_t count) {
  if (data)
    load_reals(reals, dtype, data, start, count);
  else
    SIMD for (int64_t i = 0; i < count; i++) reals[i] = absent;
}

static inline void store_reals(const double *reals, Dtype dtype, void *data, int64_t start,
                               int64_t count) {
  convert_elements(dtype, (char *)data + start * dtype_size(dtype), 1, DTYPE_FLOAT64, reals, 1,
                   count);
}

static inline double load_real(Dtype dtype, const void *data, int64_t position) {
  double real;
  load_reals(&real, dtype, data, position, 1);
  return real;
}

static inline void store_real(double real, Dtype dtype, void *data, int64_t position) {
  store_reals(&real, dtype, data, position, 1);
}

// In an order that suits vectors, and is the same with any.
static inline double sum_of_reals(const double *reals, int64_t count) {
  enum { LANES = 8 };
  double lanes[LANES] = {0}, sum = 0;
  int64_t next = 0;
  for (; next + LANES <= count; next += LANES)
    SIMD for (int lane = 0; lane < LANES; lane++) lanes[lane] += reals[next + lane];
  for (; next < count; next++) sum += reals[next];
  for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
  return sum;
}
