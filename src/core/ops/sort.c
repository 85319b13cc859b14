#include "core/ops/sort.h"

#include "core/plans/mode.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/lines.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

static KeyFormat key_format(Dtype dtype, const SortCall *call) {
  static const uint64_t infinities[DTYPE_COUNT] = {[DTYPE_FLOAT32] = 0x7f800000,
                                                   [DTYPE_FLOAT64] = 0x7ff0000000000000,
                                                   [DTYPE_FLOAT16] = 0x7c00,
                                                   [DTYPE_BFLOAT16] = 0x7f80};
  KeyFormat format = {.infinity = infinities[dtype], .bits = 8 * (int)dtype_size(dtype)};
  if (dtype != DTYPE_UINT8) format.sign = (uint64_t)1 << (format.bits - 1);
  if (call->largest_index > 0 && (uint64_t)call->largest_index < format.sign) {
    format.ceiling = call->largest_index + 1;
    format.bits = 64 - __builtin_clzll(format.ceiling);
  }
  format.nan_wins = call->nan_wins && format.infinity;
  if (call->descending) format.flip = UINT64_MAX >> (64 - format.bits);
  return format;
}

Sorted sorted_lines(const Tensor *sorted) {
  return (Sorted){key_format(sorted->dtype, &(SortCall){0}), (int)dtype_size(sorted->dtype),
                  tensor_data(sorted), sorted->shape.size[sorted->shape.rank - 1]};
}

static Tensor as_rows(const Tensor *tensor, int dimension) {
  Tensor rows = *tensor;
  view_transpose(&rows, dimension, rows.shape.rank - 1);
  return rows;
}

// A result, and the contiguous rows that the sort writes: the same memory, where that is possible.
typedef struct {
  Tensor out, rows;
} Output;

static void release_output(Output *output) {
  tensor_release(&output->out);
  tensor_release(&output->rows);
}
#define OWNED_OUTPUT __attribute__((cleanup(release_output))) Output

static Status open_output(Output *output, const Tensor *result, Dtype dtype, const Tensor *source,
                          const SortCall *call) {
  Shape shape = source->shape;
  shape.size[call->dimension] = call->kept;
  TRY(result_open(&output->out, result, tensor_place(source), dtype, &shape));
  Tensor rows = as_rows(&output->out, call->dimension);
  tensor_assign(&output->rows, &rows);
  bool direct = tensor_is_contiguous(&rows) && !tensors_overlap(&rows, source);
  return direct ? STATUS_OK : result_divert(&output->rows);
}

static Status close_output(Tensor *result, const Output *output, int dimension) {
  Tensor rows = as_rows(&output->out, dimension);
  TRY(tensor_copy(&rows, &output->rows));
  return result_close(result, &output->out);
}

static Status submit_sort(const Tensor *values, const Tensor *indices, const Tensor *source,
                          const SortCall *call) {
  if (tensor_count(indices) == 0) return STATUS_OK;
  OWNED Tensor rows = {0};
  Tensor transposed = as_rows(source, call->dimension);
  TRY(tensor_contiguous(&rows, &transposed));
  SortPlan plan = {key_format(source->dtype, call),
                   (int)dtype_size(source->dtype),
                   tensor_count(indices) / call->kept,
                   source->shape.size[call->dimension],
                   call->first,
                   call->kept,
                   tensor_data(&rows),
                   values ? tensor_data(values) : NULL,
                   tensor_data(indices),
                   call->keys_only};
  Place *place = tensor_place(source);
  return SUBMIT(place, place->backend->sort, plan, writing(values), writing(indices),
                reading(&rows));
}

static Status submit_mode(const Tensor *values, const Tensor *indices, const Tensor *source,
                          const SortCall *call) {
  if (tensor_count(indices) == 0) return STATUS_OK;
  OWNED Tensor sorted = {0};
  OWNED Tensor origins = {0};
  Tensor rows = as_rows(source, call->dimension);
  int last = rows.shape.rank - 1;
  TRY(tensor_sort(&sorted, &origins, &rows, &(SortCall){last, 0, rows.shape.size[last]}));
  ModePlan plan = {sorted_lines(&sorted), tensor_data(&origins)};
  lines_along(&plan.lines, (const Tensor *[]){&sorted, values, indices}, last);
  Place *place = tensor_place(source);
  return SUBMIT(place, place->backend->mode, plan, writing(values), writing(indices),
                reading(&sorted), reading(&origins));
}

// `submit` fills contiguous rows of values and indices.
static Status cut_from_sort(Tensor *values, Tensor *indices, const Tensor *source,
                            const SortCall *call, __typeof__(submit_sort) *submit) {
  if (!tensor_place(source)->backend->is_host && source->shape.size[call->dimension] > UINT32_MAX)
    return INVALID("a GPU sorts fewer than 2^32 elements along a dimension, not a %s tensor. Split "
                   "it, or move it with :cpu()",
                   shape_text(&source->shape).text);
  OWNED_OUTPUT sorted = {0};
  OWNED_OUTPUT origins = {0};
  if (values) TRY(open_output(&sorted, values, source->dtype, source, call));
  TRY(open_output(&origins, indices, DTYPE_INT64, source, call));
  if (values && tensors_coincide(&sorted.out, &origins.out))
    return INVALID("the values and the indices need a tensor each, but were given the same one");
  if (values && tensors_overlap(&sorted.rows, &origins.rows)) TRY(result_divert(&origins.rows));
  TRY(submit(values ? &sorted.rows : NULL, &origins.rows, source, call));
  if (values) TRY(close_output(values, &sorted, call->dimension));
  return close_output(indices, &origins, call->dimension);
}

Status tensor_sort(Tensor *values, Tensor *indices, const Tensor *source, const SortCall *call) {
  return cut_from_sort(values, indices, source, call, submit_sort);
}

Status tensor_mode(Tensor *values, Tensor *indices, const Tensor *source, const SortCall *call) {
  return cut_from_sort(values, indices, source, call, submit_mode);
}
