// The most dimensions that a tensor has. Shared with the kernels.
#pragma once

enum { MAX_RANK = 8 };
