// A float32 convolution as implicit GEMMs, on Hopper.
#pragma once

#include "core/device/backend.h"
#include "core/plans/convolution.h"

// Declines what the kernel cannot do.
Status implicit_prepare(const Device *device, const ConvolutionPlan *plan,
                        Preparation *preparation);
Status implicit_run(const Launch *launch, const ConvolutionPlan *plan);
