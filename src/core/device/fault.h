// The error messages for a Fault (core/plans/fault.h), such as an index out of range.
#pragma once

#include "core/base/text.h"
#include "core/plans/fault.h"

Text fault_text(Fault fault);
