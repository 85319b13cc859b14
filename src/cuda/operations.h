#pragma once

#include "core/device/backend.h"

extern const Operation cuda_transfer, cuda_copy, cuda_map, cuda_generate;
extern const Operation cuda_reduce, cuda_scan, cuda_softmax;
extern const Operation cuda_sort, cuda_index, cuda_mask;

extern const struct Compiler cuda_compiler;
extern const struct Collectives cuda_collectives;
