#include "core/ops/scan.h"

#include "core/ops/reduce.h"
#include "core/plans/softmax.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/lines.h"
#include "core/tensor/result.h"

// The dimension in which neighbours lie closest.
static int finest_dimension(const Tensor *tensor) {
  int finest = -1;
  for (int d = 0; d < tensor->shape.rank; d++)
    if (tensor->shape.size[d] > 1 && tensor->stride[d] > 0 &&
        (finest < 0 || tensor->stride[d] < tensor->stride[finest]))
      finest = d;
  return finest;
}

static Status pair_lines(Lines *lines, Tensor *out, const Tensor *input, int dimension,
                         bool is_new) {
  enum { WORTH_A_COPY = 1 << 18 };
  if (!tensors_coincide(out, input) && tensors_overlap(out, input)) TRY(result_divert(out));
  // A GPU does better to transpose first, and then work in place, than to scatter what it writes.
  if (is_new && tensor_count(input) >= WORTH_A_COPY && !tensor_place(input)->backend->is_host &&
      finest_dimension(input) != finest_dimension(out) && out->dtype == input->dtype) {
    TRY(tensor_copy(out, input));
    input = out;
  }
  lines_along(lines, (const Tensor *[]){input, out, NULL}, dimension);
  return STATUS_OK;
}

Status tensor_scan(Tensor *result, const Tensor *input, int dimension, Fold fold) {
  Place *place = tensor_place(input);
  OWNED Tensor out = {0};
  TRY(result_open_totals(&out, result, input, &input->shape));
  if (tensor_count(input) > 0) {
    ScanPlan plan = {fold, input->dtype};
    TRY(pair_lines(&plan.lines, &out, input, dimension, !result->storage));
    TRY(SUBMIT(place, place->backend->scan, plan, writing(&out), reading(input)));
  }
  return result_close(result, &out);
}

Status tensor_softmax(Tensor *result, const Tensor *input, int dimension, bool logarithm) {
  TRY(check_floating(input));
  Place *place = tensor_place(input);
  OWNED Tensor out = {0};
  TRY(result_open(&out, result, place, input->dtype, &input->shape));
  if (tensor_count(input) > 0) {
    SoftmaxPlan plan = {logarithm, input->dtype};
    TRY(pair_lines(&plan.lines, &out, input, dimension, !result->storage));
    TRY(SUBMIT(place, place->backend->softmax, plan, writing(&out), reading(input)));
  }
  return result_close(result, &out);
}
