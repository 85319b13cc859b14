#include "cpu/halves.h"

#include "core/base/counts.h"
#include "core/base/element.h"
#include "cpu/vectors.h"

// Instructions that compilers do not use by themselves. Every processor with AVX2 has F16C. The
// last vector overlaps its neighbour.
#ifdef __x86_64__
#include <immintrin.h>
#define WITH_F16C __attribute__((target("avx2,f16c")))
#define EACH_VECTOR(width) \
  for (int64_t done = 0, i = 0; done < count; done += (width), i = least(done, count - (width)))

WITH_F16C static void widen_by_8(float *to, const uint16_t *from, int64_t count) {
  EACH_VECTOR(8)
  _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
}

WITH_AVX512 static void widen_by_16(float *to, const uint16_t *from, int64_t count) {
  EACH_VECTOR(16)
  _mm512_storeu_ps(to + i, _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(from + i))));
}

WITH_F16C static void narrow_by_8(uint16_t *to, const float *from, int64_t count) {
  const __m256 the_nan = _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MAX));
  EACH_VECTOR(8) {
    __m256 x = _mm256_loadu_ps(from + i);
    x = _mm256_blendv_ps(x, the_nan, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    _mm_storeu_si128((__m128i *)(to + i), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
}

WITH_AVX512 static void narrow_by_16(uint16_t *to, const float *from, int64_t count) {
  const __m256i the_nan = _mm256_set1_epi16(INT16_MAX);
  EACH_VECTOR(16) {
    __m512 x = _mm512_loadu_ps(from + i);
    __mmask16 numbers = _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q);
    _mm256_storeu_si256((__m256i *)(to + i),
                        _mm512_mask_cvtps_ph(the_nan, numbers, x, _MM_FROUND_TO_NEAREST_INT));
  }
}

#define RETURN_IF_VECTORS_CAN(verb)                               \
  if (vector_level >= VECTORS_AVX2 && count >= 8) {               \
    bool is_wide = vector_level == VECTORS_AVX512 && count >= 16; \
    (is_wide ? verb##_by_16 : verb##_by_8)(to, from, count);      \
    return;                                                       \
  }
#else
#define RETURN_IF_VECTORS_CAN(verb)
#endif

void widen_halves(float *to, const uint16_t *from, int64_t count) {
  RETURN_IF_VECTORS_CAN(widen)
  const uint16_t quiet = 0x200; // as the instruction makes every NaN
  for (int64_t i = 0; i < count; i++)
    to[i] = load_float16(from[i] | ((from[i] & 0x7fff) > 0x7c00 ? quiet : 0));
}

void narrow_to_halves(uint16_t *to, const float *from, int64_t count) {
  RETURN_IF_VECTORS_CAN(narrow)
  for (int64_t i = 0; i < count; i++) to[i] = store_float16(from[i]);
}
