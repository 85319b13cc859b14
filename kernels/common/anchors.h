// One kernel of each file, so that all the files can be loaded.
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
