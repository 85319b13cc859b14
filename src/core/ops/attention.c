#include "core/ops/attention.h"

#include "core/plans/attention.h"
#include "core/plans/rotary.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

enum { BATCH, HEADS, LENGTH, SIZE };

static Status check_operands(const Attention *call) {
  TRY(check_same_kind(call->q, call->k));
  TRY(check_same_kind(call->q, call->v));
  const int64_t *q = call->q->shape.size, *k = call->k->shape.size, *v = call->v->shape.size;
  const char *need = q[BATCH] != k[BATCH] || q[BATCH] != v[BATCH] ? "all need one batch size"
                     : k[HEADS] != v[HEADS] || k[LENGTH] != v[LENGTH]
                         ? "k and v need the same heads and length"
                     : q[SIZE] != k[SIZE] || q[SIZE] == 0 ? "q and k need one size, of at least 1"
                     : k[HEADS] == 0 || q[HEADS] % k[HEADS] != 0
                         ? "the heads of q must be a multiple of those of k"
                         : NULL;
  if (!need) return STATUS_OK;
  return INVALID("q is %s, k is %s and v is %s, as batch x heads x length x size, but %s",
                 shape_text(&call->q->shape).text, shape_text(&call->k->shape).text,
                 shape_text(&call->v->shape).text, need);
}

static Status expand_mask(Tensor *mask, const Attention *call) {
  TRY(check_same_place(call->q, call->mask));
  Shape scores = call->q->shape;
  scores.size[SIZE] = call->k->shape.size[LENGTH];
  *mask = *call->mask;
  if (view_expand(mask, &scores)) return STATUS_OK;
  return INVALID("the mask is %s, which does not expand to batch x heads x queries x keys, %s",
                 shape_text(&call->mask->shape).text, shape_text(&scores).text);
}

// A dimension of size 1 may have any stride, aligned or not.
static int64_t step_along(const Tensor *tensor, int dimension) {
  return tensor->shape.size[dimension] == 1 ? 0 : tensor->stride[dimension];
}

static bool is_aligned(const Tensor *tensor, int64_t elements) {
  return elements * dtype_size(tensor->dtype) % ATTENTION_ALIGNMENT == 0;
}

// The tensor itself if its rows are as a plan wants them, otherwise a clone.
static Status align_rows(Tensor *owned, const Tensor *tensor) {
  bool aligned =
      tensor->stride[SIZE] == 1 && (uintptr_t)tensor_data(tensor) % ATTENTION_ALIGNMENT == 0;
  for (int d = BATCH; d < SIZE; d++) aligned = aligned && is_aligned(tensor, step_along(tensor, d));
  if (!aligned) return tensor_clone(owned, tensor);
  tensor_assign(owned, tensor);
  return STATUS_OK;
}

static Heads heads_of(const Tensor *tensor) {
  if (!tensor) return (Heads){0};
  return (Heads){tensor_data(tensor), step_along(tensor, BATCH), step_along(tensor, HEADS),
                 step_along(tensor, LENGTH)};
}

static Status submit_attention(const Attention *call) {
  const Tensor *q = call->q, *k = call->k, *v = call->v, *mask = call->mask;
  AttentionPlan plan = {q->dtype,
                        call->causal,
                        .backward = call->d_out != NULL,
                        .scale = call->scale,
                        .batch = q->shape.size[BATCH],
                        .heads = q->shape.size[HEADS],
                        .key_heads = k->shape.size[HEADS],
                        .queries = q->shape.size[LENGTH],
                        .keys = k->shape.size[LENGTH],
                        .key_size = k->shape.size[SIZE],
                        .value_size = v->shape.size[SIZE],
                        .q = heads_of(q),
                        .k = heads_of(k),
                        .v = heads_of(v),
                        .out = heads_of(call->out),
                        .d_q = heads_of(call->d_q),
                        .d_k = heads_of(call->d_k),
                        .d_v = heads_of(call->d_v),
                        .d_out = heads_of(call->d_out),
                        .length = call->length ? tensor_data(call->length) : NULL,
                        .statistics = tensor_data(call->statistics)};
  if (mask)
    plan.mask = (AttentionMask){tensor_data(mask), mask->stride[0],
                                mask->stride[1],   mask->stride[2],
                                mask->stride[3],   .is_added = mask->dtype == DTYPE_FLOAT32};
  Access (*forward_result)(const Tensor *) = plan.backward ? reading : writing;
  Place *place = tensor_place(q);
  return SUBMIT(place, place->backend->attention, plan, forward_result(call->out),
                forward_result(call->statistics), writing(call->d_q), writing(call->d_k),
                writing(call->d_v), reading(q), reading(k), reading(v), reading(mask),
                reading(call->length), reading(call->d_out));
}

Status tensor_attention(const Attention *call) {
  TRY(check_operands(call));
  Tensor mask;
  if (call->mask) TRY(expand_mask(&mask, call));
  if (call->length) TRY(check_same_place(call->q, call->length));
  bool has_plan = tensor_count(call->q) > 0 && tensor_count(call->v) > 0 &&
                  is_aligned(call->k, call->k->shape.size[SIZE]) &&
                  is_aligned(call->v, call->v->shape.size[SIZE]) &&
                  (!call->mask || mask.dtype == DTYPE_UINT8 || mask.dtype == DTYPE_FLOAT32);
  if (!has_plan) return STATUS_DECLINED;

  OWNED Tensor q = {0}, k = {0}, v = {0}, d_out = {0};
  TRY(align_rows(&q, call->q));
  TRY(align_rows(&k, call->k));
  TRY(align_rows(&v, call->v));
  if (call->d_out) TRY(align_rows(&d_out, call->d_out));
  Attention aligned = *call;
  aligned.q = &q;
  aligned.k = &k;
  aligned.v = &v;
  if (call->d_out) aligned.d_out = &d_out;
  if (call->mask) aligned.mask = &mask;
  return submit_attention(&aligned);
}

static RotaryOperand rotary_operand(const Tensor *tensor, bool interleaved) {
  const int64_t *stride = tensor->stride;
  return (RotaryOperand){tensor_data(tensor),
                         stride[BATCH],
                         stride[HEADS],
                         stride[LENGTH],
                         .pair_stride = stride[SIZE] * (interleaved ? 2 : 1),
                         .partner_stride =
                             stride[SIZE] * (interleaved ? 1 : tensor->shape.size[SIZE] / 2)};
}

Status tensor_rotary(const Rotary *call) {
  const int64_t *size = call->x->shape.size;
  if (size[SIZE] % 2 != 0)
    return INVALID("the input is %s, but its last size must be even, since elements turn in pairs",
                   shape_text(&call->x->shape).text);
  if (call->offset_tensor) TRY(check_same_place(call->x, call->offset_tensor));
  if (tensor_count(call->x) == 0) return STATUS_OK;
  RotaryPlan plan = {call->x->dtype,
                     size[BATCH],
                     size[HEADS],
                     size[LENGTH],
                     size[SIZE] / 2,
                     rotary_operand(call->x, call->interleaved),
                     rotary_operand(call->out, call->interleaved),
                     .direction = call->inverse ? -1 : 1,
                     .log_step = -2 * log2(call->base) / (double)size[SIZE],
                     .offset = call->offset,
                     .offset_on_device =
                         call->offset_tensor ? tensor_data(call->offset_tensor) : NULL};
  Place *place = tensor_place(call->x);
  return SUBMIT(place, place->backend->rotary, plan, writing(call->out), reading(call->x),
                reading(call->offset_tensor));
}
