#include "kernels/common/anchors.h"

Anchor *kernel_anchors;
