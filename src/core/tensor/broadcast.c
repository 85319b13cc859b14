#include "core/tensor/broadcast.h"

#include <inttypes.h>

// NumPy's rule: sizes are lined up from the right, and a size of 1 gives way.
static bool common_expansion(Shape *common, const Shape *a, const Shape *b) {
  const Shape *shorter = a->rank < b->rank ? a : b;
  *common = shorter == a ? *b : *a;
  int64_t *lined_up = common->size + (common->rank - shorter->rank);
  for (int d = 0; d < shorter->rank; d++)
    if (lined_up[d] == 1) lined_up[d] = shorter->size[d];
  return shape_expands(shorter, common);
}

static Shape squeezed(const Shape *shape) {
  Shape kept = {0};
  for (int d = 0; d < shape->rank; d++)
    if (shape->size[d] != 1) kept.size[kept.rank++] = shape->size[d];
  return kept;
}

// Whether the elements may be paired up in row-major order, with no shape changing.
static bool pair_up(const Shape *a, const Shape *b, bool torch7_rules) {
  if (shape_count(a) != shape_count(b)) return false;
  if (torch7_rules || a->rank <= 1 || b->rank <= 1 || shape_equal(a, b)) return true;
  Shape common, a_sizes = squeezed(a), b_sizes = squeezed(b);
  // n×1×d and 1×n×d ask for all pairs, which need more room. A column and a row are just vectors.
  if (common_expansion(&common, a, b)) return a->rank != b->rank || a_sizes.rank <= 1;
  return shape_equal(&a_sizes, &b_sizes);
}

static Status refuse(const Shape *a, const Shape *b, bool torch7_rules) {
  Shape common;
  Text remedy = {"neither expands to the other"};
  if (torch7_rules)
    remedy = (Text){"the second must have as many elements as the first, or expand to its shape"};
  else if (common_expansion(&common, a, b))
    remedy = format_text("the result would be %s, which does not fit the first. Make a new tensor, "
                         "with the gpu. function or an operator",
                         shape_text(&common).text);
  else if (shape_count(a) == shape_count(b))
    remedy = (Text){"neither expands to the other. Transpose one, or use :reshape to pair their "
                    "elements up in order"};
  return INVALID("sizes %s and %s do not match: %s", shape_text(a).text, shape_text(b).text,
                 remedy.text);
}

static Text view_call(const Shape *shape, int rank) {
  Text call = {":view("};
  for (int d = shape->rank - rank; d < shape->rank; d++)
    call = format_text("%s%" PRId64 "%s", call.text, d < 0 ? 1 : shape->size[d],
                       d + 1 < shape->rank ? ", " : ")");
  return call;
}

static Status refuse_as_ambiguous(const Shape *a, const Shape *b, const Shape *common) {
  const Shape *shorter = a->rank < b->rank ? a : b;
  return INVALID("sizes %s and %s are ambiguous. To pair the elements up as Torch7 does, giving "
                 "%s, use %s on the second. For all pairs as in NumPy, giving %s, use "
                 ":unsqueeze(1) or %s on the %s",
                 shape_text(a).text, shape_text(b).text, shape_text(a).text,
                 view_call(a, a->rank).text, shape_text(common).text,
                 view_call(shorter, common->rank).text, shorter == a ? "first" : "second");
}

// Widens `shape` to take in one more operand.
static Status widen(Shape *shape, const Shape *next, bool torch7_rules) {
  bool as_many = shape_count(shape) == shape_count(next);
  if (shape_expands(next, shape) || (torch7_rules && as_many)) return STATUS_OK;
  Shape common = *next;
  if (!shape_expands(shape, next)) {
    if (torch7_rules || !common_expansion(&common, shape, next))
      return pair_up(shape, next, torch7_rules) ? STATUS_OK : refuse(shape, next, torch7_rules);
    if (as_many && shape->rank != next->rank) return refuse_as_ambiguous(shape, next, &common);
    TRY(shape_check(&common));
  }
  *shape = common;
  return STATUS_OK;
}

static bool any_follows_torch7(const Tensor *const *operands, int count) {
  for (int i = 0; i < count; i++)
    if (operands[i]->torch7_rules) return true;
  return false;
}

static bool all_expand(const Tensor *const *operands, int count, const Shape *shape) {
  for (int i = 0; i < count; i++)
    if (!shape_expands(&operands[i]->shape, shape)) return false;
  return true;
}

// Those that do not expand must pair up with the shape, and with each other.
static Status check_all_fit(const Tensor *const *operands, int count, const Shape *shape) {
  bool torch7_rules = any_follows_torch7(operands, count);
  const Shape *paired = shape;
  for (int i = 0; i < count; i++) {
    const Shape *own = &operands[i]->shape;
    if (shape_expands(own, shape)) continue;
    if (!pair_up(shape, own, torch7_rules)) return refuse(shape, own, torch7_rules);
    if (!pair_up(paired, own, torch7_rules)) return refuse(paired, own, torch7_rules);
    paired = own;
  }
  return STATUS_OK;
}

Status broadcast_shape(Shape *shape, const Tensor *const *operands, int count) {
  *shape = operands[0]->shape;
  if (all_expand(operands + 1, count - 1, shape)) return STATUS_OK;
  bool torch7_rules = any_follows_torch7(operands, count);
  // A last operand that both of the others expand to settles what they would leave ambiguous.
  const Shape *last = &operands[count - 1]->shape;
  if (!torch7_rules && all_expand(operands, count - 1, last)) {
    *shape = *last;
    return STATUS_OK;
  }
  for (int i = 1; i < count; i++) TRY(widen(shape, &operands[i]->shape, torch7_rules));
  return check_all_fit(operands, count, shape);
}

Status check_broadcast_in_place(const Tensor *const *operands, int count) {
  const Shape *shape = &operands[0]->shape;
  return all_expand(operands + 1, count - 1, shape) ? STATUS_OK
                                                    : check_all_fit(operands, count, shape);
}
