// Choosing one of cuDNN's engines for a graph of operations.
#pragma once

#include "core/base/dtype.h"
#include "cuda/ops/cudnn/library.h"

typedef struct {
  Descriptor configuration, plan;
  size_t workspace_bytes;
} Engine;

// The first that cuDNN's heuristics offer which is deterministic, keeps the dtype's precision and
// needs no more workspace than that; or STATUS_DECLINED. Nothing is timed, so every run of a
// program gets the same one.
Status engine_choose(CudnnHandle handle, Descriptor graph, Dtype dtype, size_t workspace_limit,
                     Engine *engine);
void engine_release(Engine *engine);
