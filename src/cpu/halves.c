#include "cpu/halves.h"

#include "core/base/element.h"
#include "cpu/vectors.h"

enum { WIDTH = 8 };

// F16C, which compilers do not use by themselves. Every processor with AVX2 has it. These return
// how many they have done.
#ifdef __x86_64__
#include <immintrin.h>
#define WITH_F16C __attribute__((target("avx2,f16c")))

WITH_F16C static int64_t widen_vectors(float *to, const uint16_t *from, int64_t count) {
  int64_t i = 0;
  for (; i + WIDTH <= count; i += WIDTH)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
  return i;
}

WITH_F16C static int64_t narrow_vectors(uint16_t *to, const float *from, int64_t count) {
  const __m256 the_nan = _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MAX));
  int64_t i = 0;
  for (; i + WIDTH <= count; i += WIDTH) {
    __m256 x = _mm256_loadu_ps(from + i);
    x = _mm256_blendv_ps(x, the_nan, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    _mm_storeu_si128((__m128i *)(to + i), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}
#define IF_F16C(call) (vector_level >= VECTORS_AVX2 ? (call) : 0)
#else
#define IF_F16C(call) 0
#endif

void widen_halves(float *to, const uint16_t *from, int64_t count) {
  const uint16_t quiet = 0x200; // as the instruction makes every NaN
  for (int64_t i = IF_F16C(widen_vectors(to, from, count)); i < count; i++)
    to[i] = load_float16(from[i] | ((from[i] & 0x7fff) > 0x7c00 ? quiet : 0));
}

void narrow_to_halves(uint16_t *to, const float *from, int64_t count) {
  for (int64_t i = IF_F16C(narrow_vectors(to, from, count)); i < count; i++)
    to[i] = store_float16(from[i]);
}
