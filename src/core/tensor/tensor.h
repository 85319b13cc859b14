// A strided view of a storage.
//
// A plain copy of the struct borrows the storage, which is how views are made. The functions that
// fill an `owned` argument give it a reference; declare those as `OWNED Tensor name = {0};`.
// The core is never handed a freed tensor: the binding refuses those.
#pragma once

#include "core/base/dtype.h"
#include "core/base/shape.h"
#include "core/tensor/storage.h"

typedef struct {
  Storage *storage;
  Dtype dtype;
  int64_t offset; // in elements, like the strides, which are never negative
  Shape shape;
  int64_t stride[MAX_RANK];
  uint64_t rearranged_at; // the session's `changes` when it was last set or resized
  bool is_view;           // Lua made it from another tensor: see core/tensor/result.h
  bool detached;          // gpu.grad takes it for a constant
  bool torch7_rules;      // it belongs to the Torch7 bridge, whose rules for shapes differ
} Tensor;

static inline void tensor_release(Tensor *tensor) { storage_release(&tensor->storage); }
#define OWNED __attribute__((cleanup(tensor_release)))

// Contiguous, with undefined contents.
Status tensor_create(Tensor *owned, Place *place, Dtype dtype, const Shape *shape);
Status tensor_create_pinned(Tensor *owned, Place *host, Device *pinned_by, Dtype dtype,
                            const Shape *shape);
// Makes `owned` the same view as `view`, releasing what it held.
void tensor_assign(Tensor *owned, const Tensor *view);
// As in Torch7: with other sizes the tensor becomes contiguous, and its storage grows to fit.
Status tensor_resize(Tensor *tensor, const Shape *shape);
// Lets a call in progress see that a finaliser has changed one of its arguments.
void tensor_note_rearranged(Tensor *tensor);

static inline Place *tensor_place(const Tensor *tensor) { return tensor->storage->place; }
static inline int64_t tensor_count(const Tensor *tensor) { return shape_count(&tensor->shape); }
// Of its elements, were they packed.
static inline size_t tensor_bytes(const Tensor *tensor) {
  return tensor_count(tensor) * dtype_size(tensor->dtype);
}
static inline size_t tensor_byte_offset(const Tensor *tensor) {
  return tensor->offset * dtype_size(tensor->dtype);
}
// Take this last, just before the plan is submitted: a storage that grows moves.
static inline void *tensor_data(const Tensor *tensor) {
  Memory *memory = tensor->storage->memory;
  return memory ? (char *)memory->data + tensor_byte_offset(tensor) : NULL;
}

// For SUBMIT. Both accept NULL.
static inline Access reading(const Tensor *tensor) {
  return (Access){tensor ? tensor->storage->memory : NULL, false};
}
static inline Access writing(const Tensor *tensor) {
  return (Access){tensor ? tensor->storage->memory : NULL, true};
}

void tensor_set_contiguous(Tensor *tensor, const Shape *shape);
bool tensor_is_contiguous(const Tensor *tensor);
// The elements from the first to the last, holes included.
int64_t tensor_extent(const Tensor *tensor);
// Whether they view the same elements in the same arrangement.
bool tensors_coincide(const Tensor *a, const Tensor *b);
// These two may answer yes for views that only interleave.
bool tensors_overlap(const Tensor *a, const Tensor *b);
bool tensor_overlaps_itself(const Tensor *tensor);

Text tensor_text(const Tensor *tensor); // "2x3 float32"
Status check_same_place(const Tensor *a, const Tensor *b);
Status check_same_kind(const Tensor *a, const Tensor *b); // device and dtype
Status check_floating(const Tensor *tensor);
Status check_mask(const Tensor *mask, Dtype masked); // uint8, or the dtype of what it masks
Status check_writable(const Tensor *tensor);
