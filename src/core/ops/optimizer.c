#include "core/ops/optimizer.h"

#include "core/ops/operands.h"
#include "core/runtime/task.h"

static Status check_packed(const Tensor *tensor, Dtype dtype, int64_t count, const Tensor *scalar) {
  TRY(check_same_place(tensor, scalar));
  if (tensor->dtype == dtype && tensor_count(tensor) == count && tensor_is_contiguous(tensor))
    return STATUS_OK;
  return INVALID("a %s tensor does not fit its parameter", tensor_text(tensor).text);
}

Status tensor_optimize(const OptimizerSettings *settings, const Tensor *scalar,
                       const Optimized *list, int count) {
  Rule rule = settings->rule;
  TRY(check_packed(scalar, DTYPE_FLOAT64, 1, scalar));
  TRY(check_floating(list->values));
  OptimizerPlan plan = {*settings, tensor_data(scalar), list->values->dtype};
  Access accesses[1 + 3 * MOST_TENSORS], *access = accesses;
  *access++ = rule == RULE_SQUARES ? writing(scalar) : reading(scalar);
  for (const Optimized *next = list; next < list + count; next++) {
    int64_t length = tensor_count(next->values);
    TRY(check_packed(next->values, plan.dtype, length, scalar));
    if (length == 0) continue;
    *access++ = rule == RULE_SQUARES ? reading(next->values) : writing(next->values);
    plan.entries[plan.count++] =
        (OptimizerEntry){tensor_data(next->values), data_if_present(next->gradient),
                         data_if_present(next->state), length};
    if (!is_update(rule)) continue;
    TRY(check_packed(next->gradient, plan.dtype, length, scalar));
    TRY(check_packed(next->state, compute_dtype(plan.dtype),
                     moment_offset(length, moment_count(rule)), scalar));
    *access++ = reading(next->gradient);
    *access++ = writing(next->state);
  }
  if (plan.count == 0) return STATUS_OK;
  Place *place = tensor_place(scalar);
  return task_submit(place, &(Task){place->backend->optimizer, &plan, sizeof plan, accesses,
                                    (int)(access - accesses)});
}
