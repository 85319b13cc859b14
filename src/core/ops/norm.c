#include "core/ops/norm.h"

#include <inttypes.h>

#include "core/ops/map.h"
#include "core/ops/operands.h"
#include "core/plans/channel_norm.h"
#include "core/plans/row_norm.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/result.h"
#include "core/tensor/view.h"

// A call's tensors as a plan takes them.
typedef struct {
  Tensor input, weight, bias, gradient, statistics, running_mean, running_variance;
} Adapted;

static void release_adapted(Adapted *adapted) {
  Tensor *all[] = {&adapted->input,           &adapted->weight,     &adapted->bias,
                   &adapted->gradient,        &adapted->statistics, &adapted->running_mean,
                   &adapted->running_variance};
  for (size_t i = 0; i < sizeof all / sizeof all[0]; i++) tensor_release(all[i]);
}
#define ADAPTED __attribute__((cleanup(release_adapted))) Adapted

static void move_channels_last(Tensor *view) {
  for (int d = 1; d < view->shape.rank - 1; d++) view_transpose(view, d, d + 1);
}

static void move_channels_back(Tensor *view) {
  for (int d = view->shape.rank - 2; d >= 1; d--) view_transpose(view, d, d + 1);
}

// Without holes, and a copy only if it must be.
static Status pack(Tensor *owned, const Tensor *tensor, bool channels_last) {
  Tensor view = *tensor;
  if (channels_last) move_channels_last(&view);
  TRY(tensor_contiguous(owned, &view));
  if (channels_last) move_channels_back(owned);
  return STATUS_OK;
}

typedef struct {
  int64_t features, units; // how many have parameters, and how many have statistics
  Dtype parameter_dtype;
  bool channels_last, has_parameter_gradients;
} Layout;

enum { VECTOR_ALIGNMENT = 16 };

static Status open_result(Tensor *out, const NormCall *call, bool channels_last) {
  Tensor packed = *call->input;
  Place *place = tensor_place(&packed);
  if (call->into && !channels_last) {
    const Tensor *operands[] = {call->input, call->gradient, NULL};
    TRY(result_open_plain(out, call->into, place, packed.dtype, &packed.shape, operands));
    return (uintptr_t)tensor_data(out) % VECTOR_ALIGNMENT ? result_divert(out) : STATUS_OK;
  }
  if (channels_last) move_channels_last(&packed);
  TRY(tensor_create(out, place, packed.dtype, &packed.shape));
  if (channels_last) move_channels_back(out);
  return STATUS_OK;
}

static Status open_norm(const NormResults *results, const NormCall *call, Layout layout,
                        Adapted *adapted) {
  const Tensor *input = call->input, *gradient = call->gradient;
  int64_t features = layout.features, statistics = layout.units * NORM_STATISTICS;
  TRY(adapt_vector(&adapted->weight, call->weight, "the weight", features, layout.parameter_dtype,
                   input));
  TRY(adapt_vector(&adapted->bias, call->bias, "the bias", features, layout.parameter_dtype,
                   input));
  TRY(pack(&adapted->input, input, layout.channels_last));
  TRY(open_result(results->result, call, layout.channels_last));
  if (!gradient) {
    TRY(create_vector(results->statistics, statistics, input));
    tensor_assign(&adapted->statistics, results->statistics);
    return STATUS_OK;
  }

  TRY(check_same_kind(input, gradient));
  if (!shape_equal(&input->shape, &gradient->shape))
    return INVALID("the input is %s, but the output's gradient is %s",
                   shape_text(&input->shape).text, shape_text(&gradient->shape).text);
  TRY(pack(&adapted->gradient, gradient, layout.channels_last));
  TRY(adapt_vector(&adapted->statistics, call->statistics, "the statistics", statistics,
                   compute_dtype(input->dtype), input));
  if (!layout.has_parameter_gradients) return STATUS_OK;
  TRY(create_vector(results->weight_gradient, features, input));
  TRY(create_vector(results->bias_gradient, features, input));
  if (tensor_count(input) > 0) return STATUS_OK;
  TRY(tensor_fill(results->weight_gradient, (Scalar){0}));
  return tensor_fill(results->bias_gradient, (Scalar){0});
}

// The fields and the accesses that both plans have.
#define SHARED_FIELDS(results, call, adapted)                                                 \
  .dtype = (call)->input->dtype, .epsilon = (call)->epsilon,                                  \
  .input = tensor_data(&(adapted).input), .weight = data_if_present(&(adapted).weight),       \
  .bias = data_if_present(&(adapted).bias), .gradient = data_if_present(&(adapted).gradient), \
  .result = tensor_data((results)->result), .statistics = tensor_data(&(adapted).statistics), \
  .weight_gradient = data_if_present((results)->weight_gradient),                             \
  .bias_gradient = data_if_present((results)->bias_gradient)
#define SHARED_ACCESSES(results, call, adapted)                                           \
  reading(&(adapted).input), READING(&(adapted).weight), READING(&(adapted).bias),        \
      READING(&(adapted).gradient), writing((results)->result),                           \
      (call)->gradient ? reading(&(adapted).statistics) : writing(&(adapted).statistics), \
      WRITING((results)->weight_gradient), WRITING((results)->bias_gradient)

Status tensor_row_norm(const NormResults *results, const NormCall *call) {
  const Tensor *input = call->input;
  TRY(check_floating(input));
  if (input->shape.rank == 0) return INVALID("the input has no dimensions");
  int64_t columns = input->shape.size[input->shape.rank - 1],
          rows = columns > 0 ? tensor_count(input) / columns : 0;
  bool alike = (!call->weight || call->weight->dtype == input->dtype) &&
               (!call->bias || call->bias->dtype == input->dtype);
  Layout layout = {columns, rows, alike ? input->dtype : compute_dtype(input->dtype),
                   .has_parameter_gradients = call->weight || call->bias};
  ADAPTED adapted = {0};
  TRY(open_norm(results, call, layout, &adapted));
  if (rows == 0) return STATUS_OK;
  RowNormPlan plan = {.centered = call->centered,
                      .parameter_dtype = layout.parameter_dtype,
                      .rows = rows,
                      .columns = columns,
                      SHARED_FIELDS(results, call, adapted)};
  Place *place = tensor_place(input);
  return SUBMIT(place, place->backend->row_norm, plan, SHARED_ACCESSES(results, call, adapted));
}

// Whether the channels are the finest dimension that has more than one position.
static bool keeps_channels_last(const Tensor *images, int64_t places) {
  if (places == 1) return true;
  if (images->shape.size[1] == 1 || images->stride[1] == 0) return false;
  for (int d = 2; d < images->shape.rank; d++)
    if (images->shape.size[d] > 1 && images->stride[d] < images->stride[1]) return false;
  return true;
}

static Status adapt_running(const NormCall *call, Adapted *adapted) {
  const Tensor *input = call->input, *batches = call->batches;
  if (call->gradient || (!call->uses_running && !call->running_mean)) return STATUS_OK;
  if (call->groups || !call->running_mean || !call->running_variance)
    return INVALID("needs a running mean and a running variance, and no groups");
  int64_t channels = input->shape.size[1];
  Dtype dtype = compute_dtype(input->dtype);
  TRY(adapt_vector(&adapted->running_mean, call->running_mean, "the running mean", channels, dtype,
                   input));
  TRY(adapt_vector(&adapted->running_variance, call->running_variance, "the running variance",
                   channels, dtype, input));
  if (call->uses_running) return STATUS_OK;
  TRY(check_writable(call->running_mean));
  TRY(check_writable(call->running_variance));
  if (batches && (batches->dtype != DTYPE_INT64 || tensor_count(batches) != 1))
    return INVALID("the count of batches must be one int64, not %s", tensor_text(batches).text);
  return batches ? check_same_place(input, batches) : STATUS_OK;
}

Status tensor_channel_norm(const NormResults *results, const NormCall *call) {
  const Tensor *input = call->input;
  TRY(check_floating(input));
  if (input->shape.rank < 2)
    return INVALID("the input is %s; it must be batch x channels, and may have more dimensions",
                   shape_text(&input->shape).text);
  int64_t samples = input->shape.size[0], channels = input->shape.size[1], places = 1;
  for (int d = 2; d < input->shape.rank; d++) places *= input->shape.size[d];
  if (call->groups && (call->groups > channels || channels % call->groups != 0))
    return INVALID("%" PRId64 " channels do not divide into %" PRId64 " groups", channels,
                   call->groups);
  Layout layout = {channels, call->groups ? samples * call->groups : channels,
                   compute_dtype(input->dtype), keeps_channels_last(input, places), true};
  ADAPTED adapted = {0};
  TRY(adapt_running(call, &adapted));
  TRY(open_norm(results, call, layout, &adapted));
  if (tensor_count(input) == 0) return STATUS_OK;

  bool tracks = adapted.running_mean.storage && !call->uses_running;
  bool is_one_image = layout.channels_last && !call->groups; // nothing tells the samples apart
  const Tensor *batches = tracks ? call->batches : NULL;
  ChannelNormPlan plan = {.channels_last = layout.channels_last,
                          .uses_running = call->uses_running,
                          .samples = is_one_image ? 1 : samples,
                          .channels = channels,
                          .places = is_one_image ? samples * places : places,
                          .groups = call->groups,
                          .momentum = call->momentum,
                          .running_mean = data_if_present(&adapted.running_mean),
                          .running_variance = data_if_present(&adapted.running_variance),
                          .batches = data_if_present(batches),
                          SHARED_FIELDS(results, call, adapted)};
  Access (*use)(const Tensor *) = tracks ? writing : reading;
  Place *place = tensor_place(input);
  TRY(SUBMIT(place, place->backend->channel_norm, plan, SHARED_ACCESSES(results, call, adapted),
             use(if_present(&adapted.running_mean)), use(if_present(&adapted.running_variance)),
             writing(batches)));
  if (call->into) TRY(final_status(result_close(call->into, results->result)));
  if (!tracks) return STATUS_OK;
  TRY(final_status(tensor_copy(call->running_mean, &adapted.running_mean)));
  return final_status(tensor_copy(call->running_variance, &adapted.running_variance));
}
