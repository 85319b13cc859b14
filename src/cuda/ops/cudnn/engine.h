// Choosing one of cuDNN's engines for a graph of operations.
#pragma once

#include "core/base/dtype.h"
#include "cuda/ops/cudnn/library.h"

typedef struct {
  Descriptor configuration, plan;
  size_t workspace_bytes;
} Engine;

typedef struct {
  Dtype dtype; // whose precision must be kept
  size_t workspace_bytes;
  uint64_t excluded; // a bit for each engine's index
} EngineLimits;

// The first deterministic one within the limits that cuDNN's heuristics offer, or STATUS_DECLINED.
// Nothing is timed, so every run of a program gets the same one.
Status engine_choose(CudnnHandle handle, Descriptor graph, EngineLimits limits, Engine *engine);
void engine_release(Engine *engine);
