// Where each kind of plan holds the addresses of tensors.
#pragma once

#include "core/graph/sequence.h"

enum { MOST_ADDRESSES = 512 };

typedef struct {
  int count;
  uint16_t offsets[MOST_ADDRESSES]; // in the plan, of pointers that may be NULL
} Addresses;

void find_addresses(const Sequence *sequence, const Step *step, Addresses *found);
