#include "cpu/vectors.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

VectorLevel vector_level;
static bool setting_is_unknown;

static VectorLevel best_level(void) {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
  __builtin_cpu_init();
  if (HAS("avx2") && HAS("fma") && HAS("bmi2"))
    return HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq") ? VECTORS_AVX512
                                                                                   : VECTORS_AVX2;
#endif
  return VECTORS_BASELINE;
}

__attribute__((constructor)) static void choose_level(void) {
  static const char *const names[] = {"baseline", "avx2", "avx512"};
  const char *setting = getenv("GPU_CPU_VECTORS");
  vector_level = best_level();
  setting_is_unknown = setting && *setting;
  for (VectorLevel level = 0; level <= VECTORS_AVX512 && setting_is_unknown; level++) {
    setting_is_unknown = strcasecmp(setting, names[level]) != 0;
    if (!setting_is_unknown && level < vector_level) vector_level = level;
  }
}

Status check_vector_setting(void) {
  return setting_is_unknown ? INVALID("GPU_CPU_VECTORS must be baseline, avx2 or avx512")
                            : STATUS_OK;
}
