// A float32 convolution as implicit GEMMs, on Hopper.
#pragma once

#include "core/device/backend.h"
#include "core/plans/convolution.h"

// The problem must fit 32 bits. This declines what else the kernel cannot do.
Status implicit_prepare(const Device *device, const ConvolutionPlan *plan,
                        Preparation *preparation);
Status implicit_run(const Launch *launch, const ConvolutionPlan *plan);
