// Copying operand 1 of a walk to operand 0, on one device, converting as `convert_elements` does.
// The source's strides may be negative.
#pragma once

#include "core/base/dtype.h"
#include "core/plans/walk.h"

typedef struct {
  Dtype to, from;
  Walk walk;
} CopyPlan;
