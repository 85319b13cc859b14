// The head of the list in kernels/common/anchors.h.
#include "kernels/common/anchors.h"

Anchor *kernel_anchors;
