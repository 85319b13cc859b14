// Packed float16 to and from float32, with the bits of core/base/element.h.
#pragma once

#include <stdint.h>

void widen_halves(float *to, const uint16_t *from, int64_t count);
void narrow_to_halves(uint16_t *to, const float *from, int64_t count);
