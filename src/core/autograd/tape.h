// What one call of gpu.grad knows about storages: which depend on the parameters ("tracked"), their
// gradients, and the values that the backward pass will need ("saved"). The list of operations, and
// their rules, are in lua/gpu/autograd/.
#pragma once

#include "core/autograd/gradient.h"

typedef struct {
  Gradient gradient;
  bool tracked;
  int parameters; // that view this storage
  int last_saved; // in `held`, or -1
} Node;

// The elements that an operation read or wrote. It keeps no memory alive.
typedef struct {
  Tensor view;
  int node;
  bool first; // the write that made the storage tracked
} Region;

// A tensor that is someone else's, and is emptied as soon as the backward pass is done with it.
typedef struct {
  Tensor *tensor;
  int earlier_saved; // of the same storage, or -1
} Held;

#define LIST_OF(Item)    \
  struct {               \
    Item *items;         \
    int count, capacity; \
  }

typedef struct Tape {
  uint64_t serial;
  LIST_OF(Node) nodes;
  LIST_OF(Region) regions; // the parameters' come first
  LIST_OF(Held) held;
  int parameters;
  size_t bytes, bytes_at_collection; // of all results so far
  const Place *place;                // of the last
} Tape;

void tape_open(Tape *tape);
void tape_close(Tape *tape);

static inline Node *tape_node(const Tape *tape, const Storage *storage) {
  return storage->tape == tape->serial ? &tape->nodes.items[storage->node] : NULL;
}

static inline bool tape_tracks(const Tape *tape, const Tensor *tensor) {
  const Node *node = tape_node(tape, tensor->storage);
  return node && node->tracked && !tensor->detached;
}

// These give the number of a new region.
Status tape_add_parameter(Tape *tape, const Tensor *parameter, int *region);
Status tape_add_operand(Tape *tape, const Tensor *tracked, int *region);
Status tape_add_result(Tape *tape, const Tensor *result, int *region);

Status tape_hold(Tape *tape, Tensor *tensor);
// Holds a view, and sees to it that its values last.
Status tape_save(Tape *tape, Tensor *view);
// Empties the tensors that have been held since there were `count`.
void tape_release(Tape *tape, int count);
// Gives the saved views of a storage memory of their own.
Status tape_move_saved(Tape *tape, const Storage *storage);
bool tape_overlaps_parameter(const Tape *tape, const Tensor *target);
// Before a write that will be recorded. `tracked` tells whether what is written is.
Status tape_allow_write(Tape *tape, const Tensor *target, bool tracked);
