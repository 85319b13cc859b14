// Several small copies in one launch.
#pragma once

#include "core/tensor/tensor.h"

enum { MOST_COPIES = 8 };

typedef struct {
  const Tensor *to, *from;
} Copy;

// Makes the first of the copies, and as many of those after it as can go in the same launch.
Status tensor_copy_some(const Copy *copies, int count, int *made);
