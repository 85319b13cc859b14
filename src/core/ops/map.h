// Elementwise operations on tensors.
#pragma once

#include "core/plans/map.h"
#include "core/tensor/tensor.h"

typedef struct {
  const char *name, *signature;
  MapDomain domain;
} MapDefinition;

extern const MapDefinition map_definitions[MAP_OP_COUNT];

typedef struct {
  const Tensor *tensor; // NULL for a number
  Scalar number;
  bool is_mask;
} MapInput;

// At least one input is a tensor. Their shapes combine as in core/tensor/broadcast.h.
typedef struct {
  MapOp op;
  MapInput input[MAP_INPUTS];
  Scalar scale;
} MapCall;

#define UNIT_SCALE ((Scalar){1, 1})

// `result` is as in core/tensor/result.h.
Status tensor_map(Tensor *result, const MapCall *call);
// Unlike other writes, this one accepts an expanded tensor.
Status tensor_fill(const Tensor *tensor, Scalar value);
// The operation on float64 numbers alone, with a scale of 1.
double map_numbers(MapOp op, const double numbers[MAP_INPUTS]);
// tensor = factor·source; a factor of 0 leaves the source unread.
Status tensor_scale(Tensor *tensor, const Tensor *source, double factor);
Status refuse_reversed_bounds(double low, double high);
