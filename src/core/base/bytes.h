// Arithmetic on counts of bytes.
#pragma once

#include <stddef.h>

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t excess(size_t a, size_t b) { return a > b ? a - b : 0; }
