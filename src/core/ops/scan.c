#include "core/ops/scan.h"

#include "core/ops/reduce.h"
#include "core/plans/softmax.h"
#include "core/runtime/task.h"
#include "core/tensor/lines.h"
#include "core/tensor/result.h"

static Status pair_lines(Lines *lines, Tensor *out, const Tensor *input, int dimension) {
  if (!tensors_coincide(out, input) && tensors_overlap(out, input)) TRY(result_divert(out));
  lines_along(lines, (const Tensor *[]){input, out, NULL}, dimension);
  return STATUS_OK;
}

Status tensor_scan(Tensor *result, const Tensor *input, int dimension, Fold fold) {
  Place *place = tensor_place(input);
  OWNED Tensor out = {0};
  TRY(result_open_totals(&out, result, input, &input->shape));
  if (tensor_count(input) > 0) {
    ScanPlan plan = {fold, input->dtype};
    TRY(pair_lines(&plan.lines, &out, input, dimension));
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
    TRY(pair_lines(&plan.lines, &out, input, dimension));
    TRY(SUBMIT(place, place->backend->softmax, plan, writing(&out), reading(input)));
  }
  return result_close(result, &out);
}
