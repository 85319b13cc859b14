// Convolution through cuDNN's graph API.
#pragma once

#include "core/device/backend.h"
#include "core/plans/convolution.h"

// Declines a bias, and what cuDNN has no good engine for.
Status cudnn_prepare(const Device *device, const ConvolutionPlan *plan, Preparation *preparation);
Status cudnn_run(const Launch *launch, const ConvolutionPlan *plan);
