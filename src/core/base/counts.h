// Arithmetic on counts of elements.
#pragma once

#include <stdint.h>

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
