#pragma once

#include "core/device/backend.h"

extern const Operation cpu_copy, cpu_map, cpu_generate, cpu_matmul;
extern const Operation cpu_reduce, cpu_scan, cpu_softmax;
extern const Operation cpu_sort, cpu_index, cpu_mask;
