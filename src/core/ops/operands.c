#include "core/ops/operands.h"

#include <inttypes.h>

#include "core/tensor/copy.h"

Status adapt_vector(Tensor *owned, const Tensor *given, const char *what, int64_t length,
                    Dtype dtype, const Tensor *input) {
  if (!given) return STATUS_OK;
  TRY(check_same_place(input, given));
  if (!shape_equal(&given->shape, &(Shape){1, {length}}))
    return INVALID("%s must be a vector of %" PRId64 " for a %s input, but is %s", what, length,
                   shape_text(&input->shape).text, shape_text(&given->shape).text);
  if (compute_dtype(given->dtype) != compute_dtype(input->dtype))
    return INVALID("%s is %s, but the input is %s. Convert one with :to, or the model with nn.to",
                   what, dtype_name(given->dtype), dtype_name(input->dtype));
  return given->dtype == dtype ? tensor_contiguous(owned, given)
                               : tensor_convert(owned, given, tensor_place(given), dtype);
}

Status create_vector(Tensor *owned, int64_t length, const Tensor *input) {
  return tensor_create(owned, tensor_place(input), compute_dtype(input->dtype),
                       &(Shape){1, {length}});
}
