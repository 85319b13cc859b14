// A list with one kernel of each .cu file, so that their CUDA modules can be loaded eagerly.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Anchor {
  const void *kernel;
  struct Anchor *next;
} Anchor;

// Each file of kernels adds to this as the library loads.
extern Anchor *kernel_anchors;

#ifdef __cplusplus
}
#endif
