// The eigenvalues of large matrices through cuSOLVER, which is opened at first use.
#pragma once

#include "core/device/backend.h"
#include "core/device/gpus.h"
#include "core/plans/linalg.h"

// The plan has no `u`.
Status solver_prepare(const Device *device, const SpectrumPlan *plan, Preparation *preparation);
// Waits for the stream.
Status solver_run(const Launch *launch, const SpectrumPlan *plan);

// Fills in the fields about cuSOLVER.
void solver_examine(Installation *installation);
