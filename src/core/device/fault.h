// Putting a Fault into words.
#pragma once

#include "core/base/text.h"
#include "core/plans/fault.h"

Text fault_text(Fault fault);
