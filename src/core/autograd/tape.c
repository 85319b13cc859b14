#include "core/autograd/tape.h"

#include <limits.h>
#include <stdlib.h>

#include "core/tensor/copy.h"
#include "core/tensor/view.h"

static Status grow(void **items, int *capacity, size_t item_size) {
  if (*capacity > INT_MAX / 4) return INVALID("the function has too many operations");
  int larger = 2 * *capacity + 64;
  void *grown = realloc(*items, larger * item_size);
  if (!grown) return NO_HOST_MEMORY();
  *items = grown;
  *capacity = larger;
  return STATUS_OK;
}

#define RESERVE(list)                             \
  ((list).items && (list).count < (list).capacity \
       ? STATUS_OK                                \
       : grow((void **)&(list).items, &(list).capacity, sizeof *(list).items))

void tape_open(Tape *tape) {
  static atomic_uint_fast64_t serials;
  *tape = (Tape){++serials};
}

void tape_close(Tape *tape) {
  tape_release(tape, 0);
  for (int i = 0; i < tape->nodes.count; i++) tensor_release(&tape->nodes.items[i].gradient.sum);
  free(tape->nodes.items);
  free(tape->regions.items);
  free(tape->held.items);
}

// Also guards the memory against writes that the tape does not see.
static Status watch(Tape *tape, const Tensor *tensor, Node **node) {
  Storage *storage = tensor->storage;
  *node = tape_node(tape, storage);
  if (!*node) {
    TRY(RESERVE(tape->nodes));
    storage->tape = tape->serial;
    storage->node = tape->nodes.count++;
    *node = &tape->nodes.items[storage->node];
    **node = (Node){{storage->place}, .last_saved = -1};
  }
  if (storage->memory) storage->memory->guard = tape->serial;
  return STATUS_OK;
}

Status tape_add_operand(Tape *tape, const Tensor *tracked, int *region) {
  Node *node = NULL;
  TRY(watch(tape, tracked, &node));
  TRY(RESERVE(tape->regions));
  if (node->tracked && node->gradient.dtype != tracked->dtype)
    return INVALID("the gradient cannot follow memory that is seen as both %s and %s",
                   dtype_name(node->gradient.dtype), dtype_name(tracked->dtype));
  node->gradient.dtype = tracked->dtype;
  gradient_cover(&node->gradient, tracked);
  Region *added = &tape->regions.items[ *region = tape->regions.count++];
  *added = (Region){*tracked, tracked->storage->node, !node->tracked};
  added->view.storage = NULL;
  added->view.torch7_rules = false;
  node->tracked = true;
  if (tracked->storage->memory) tracked->storage->memory->tracked_by = tape->serial;
  return STATUS_OK;
}

Status tape_add_parameter(Tape *tape, const Tensor *parameter, int *region) {
  if (parameter->detached)
    return INVALID("a detached tensor is a constant, and cannot be a parameter. Pass a :clone()");
  if (tensor_overlaps_itself(parameter))
    return INVALID("the elements of this %s parameter share memory (it is expanded or unfolded). "
                   "Pass a :clone()",
                   tensor_text(parameter).text);
  TRY(tape_add_operand(tape, parameter, region));
  tape_node(tape, parameter->storage)->parameters++;
  tape->parameters++;
  return STATUS_OK;
}

Status tape_add_result(Tape *tape, const Tensor *result, int *region) {
  TRY(tape_add_operand(tape, result, region));
  tape->place = tensor_place(result);
  if (tape->regions.items[*region].first) tape->bytes += storage_bytes(result->storage);
  return STATUS_OK;
}

Status tape_hold(Tape *tape, Tensor *tensor) {
  TRY(RESERVE(tape->held));
  tape->held.items[tape->held.count++] = (Held){tensor, -1};
  return STATUS_OK;
}

Status tape_save(Tape *tape, Tensor *view) {
  Node *node = NULL;
  TRY(watch(tape, view, &node));
  TRY(tape_hold(tape, view));
  tape->held.items[tape->held.count - 1].earlier_saved = node->last_saved;
  node->last_saved = tape->held.count - 1;
  return STATUS_OK;
}

void tape_release(Tape *tape, int count) {
  while (tape->held.count > count) tensor_release(tape->held.items[--tape->held.count].tensor);
}

// What an expanded view repeats is copied once.
static Status move_out(Tensor *view) {
  Tensor distinct = *view;
  for (int d = 0; d < view->shape.rank; d++)
    if (view->stride[d] == 0 && view->shape.size[d] > 1) distinct.shape.size[d] = 1;
  Shape shape = view->shape;
  TRY(tensor_clone(view, &distinct));
  view_expand(view, &shape);
  return STATUS_OK;
}

// All of them move, whatever is written: each then moves once, and none is searched for again.
Status tape_move_saved(Tape *tape, const Storage *storage) {
  Node *node = tape_node(tape, storage);
  while (node && node->last_saved >= 0) {
    const Held *saved = &tape->held.items[node->last_saved];
    TRY(move_out(saved->tensor));
    node->last_saved = saved->earlier_saved;
  }
  return STATUS_OK;
}

bool tape_overlaps_parameter(const Tape *tape, const Tensor *target) {
  const Node *node = tape_node(tape, target->storage);
  for (int i = 0; node && node->parameters > 0 && i < tape->parameters; i++) {
    Tensor parameter = tape->regions.items[i].view;
    parameter.storage = target->storage;
    if (tape->regions.items[i].node == target->storage->node && tensors_overlap(&parameter, target))
      return true;
  }
  return false;
}

Status tape_allow_write(Tape *tape, const Tensor *target, bool tracked) {
  const Node *node = tape_node(tape, target->storage);
  if (target->detached && (tracked || (node && node->tracked)))
    return INVALID("inside gpu.grad, the gradient cannot follow this write to a detached tensor. "
                   "Write to a :clone() of it");
  TRY(tape_move_saved(tape, target->storage));
  if (target->storage->memory) target->storage->memory->guard = 0;
  return STATUS_OK;
}
