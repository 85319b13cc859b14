#include "core/base/shape.h"

#include <inttypes.h>

Status shape_check(const Shape *shape) {
  int64_t count = 1; // of the sizes above 0, since strides are made from those even beside a 0
  for (int d = 0; d < shape->rank; d++) {
    int64_t size = shape->size[d];
    if (size < 0) return INVALID("size %d is %" PRId64 "; a size cannot be negative", d + 1, size);
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > MAX_ELEMENTS))
      return INVALID("a %s tensor is too large: the limit is 2^59 elements",
                     shape_text(shape).text);
  }
  return STATUS_OK;
}

Status shape_infer(Shape *shape, int64_t count) {
  Shape known = *shape;
  int unknown = -1;
  for (int d = 0; d < shape->rank; d++) {
    if (shape->size[d] != -1) continue;
    if (unknown >= 0)
      return INVALID("only one size can be -1, unlike in %s", shape_text(shape).text);
    known.size[unknown = d] = 1;
  }
  TRY(shape_check(&known));
  if (unknown >= 0 && shape_count(&known) > 0) known.size[unknown] = count / shape_count(&known);
  if (shape_count(&known) != count)
    return INVALID("%" PRId64 " elements cannot be arranged as %s", count, shape_text(shape).text);
  *shape = known;
  return STATUS_OK;
}

Text shape_text(const Shape *shape) {
  if (shape->rank == 0) return format_text("empty");
  Text text = format_text("%" PRId64, shape->size[0]);
  for (int d = 1; d < shape->rank; d++)
    text = format_text("%sx%" PRId64, text.text, shape->size[d]);
  return text;
}
