// Each line of MAP_OPS as a type. NVRTC compiles this too, so it needs no standard header.
#pragma once

#include "core/plans/map.h"
#include "kernels/common/element.cuh"

constexpr __host__ __device__ int count_inputs(const char *signature) {
  return *signature ? (*signature != 's') + count_inputs(signature + 1) : 0;
}

// Past the last input if there is none.
constexpr int find_mask(const char *signature) {
  return !*signature         ? MAP_INPUTS
         : *signature == 'M' ? 0
                             : (*signature != 's') + find_mask(signature + 1);
}

template <MapOp Op> struct Formula;

#define DEFINE_FORMULA(name, signature_text, map_domain, real, integer)                           \
  template <> struct Formula<MAP_##name> {                                                        \
    static constexpr const char *signature = signature_text;                                      \
    static constexpr MapDomain domain = map_domain;                                               \
    static constexpr int inputs = count_inputs(signature_text), mask = find_mask(signature_text); \
    template <typename V> static __device__ V apply(V a, V b, V c, V s) {                         \
      if constexpr (is_integer<V>)                                                                \
        return static_cast<V>(integer);                                                           \
      else                                                                                        \
        return static_cast<V>(real);                                                              \
    }                                                                                             \
  };
MAP_OPS(DEFINE_FORMULA)
