#include "core/autograd/gradient.h"

#include <math.h>

#include "core/ops/map.h"
#include "core/ops/reduce_over.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

enum { MOST_TILES = 64 };

// A region with its dimensions in the storage's order, and the place that each had before.
typedef struct {
  Tensor view;
  int origin[MAX_RANK];
} Sorted;

static Sorted sort_dimensions(const Tensor *region) {
  Sorted sorted = {*region};
  for (int d = 0; d < region->shape.rank; d++) {
    int to = d;
    for (; to > 0 && sorted.view.stride[to - 1] < sorted.view.stride[to]; to--) {
      view_transpose(&sorted.view, to - 1, to);
      sorted.origin[to] = sorted.origin[to - 1];
    }
    sorted.origin[to] = d;
  }
  return sorted;
}

static void rearrange(Tensor *view, const Sorted *sorted, bool back) {
  Tensor before = *view;
  for (int d = 0; d < view->shape.rank; d++) {
    int from = back ? d : sorted->origin[d], to = back ? sorted->origin[d] : d;
    view->shape.size[to] = before.shape.size[from];
    view->stride[to] = before.stride[from];
  }
}

static bool covers(const Gradient *gradient, const Sorted *sorted) {
  return tensor_count(&sorted->view) == gradient->count && tensor_is_contiguous(&sorted->view);
}

// `sum` is contiguous.
static Tensor view_in(const Gradient *gradient, const Tensor *region) {
  Tensor view = *region;
  view.storage = gradient->sum.storage;
  view.dtype = gradient->sum.dtype;
  view.offset += gradient->sum.offset - gradient->first;
  return view;
}

static Status zero(const Tensor *tensor) { return tensor_fill(tensor, scalar_from_integer(0)); }

static Status add_to(Tensor *result, const Tensor *a, const Tensor *b) {
  return tensor_map(result, &(MapCall){MAP_add, {{a}, {b}}, UNIT_SCALE});
}

static Status create_sum(Gradient *gradient, Tiling tiling) {
  TRY(tensor_create(&gradient->sum, gradient->place, gradient->dtype,
                    &(Shape){1, {gradient->count}}));
  gradient->tiling = tiling;
  gradient->unwritten = UINT64_MAX >> (MOST_TILES - tiling.count);
  return STATUS_OK;
}

static Status zero_unwritten(Gradient *gradient) {
  Tiling tiling = gradient->tiling;
  while (gradient->unwritten) {
    int first = __builtin_ctzll(gradient->unwritten), end = first;
    for (; end < tiling.count && gradient->unwritten >> end & 1; end++)
      gradient->unwritten ^= (uint64_t)1 << end;
    int64_t row = tiling.count * tiling.width;
    Tensor tiles = {.offset = gradient->first + first * tiling.width,
                    .shape = {2, {gradient->count / row, (end - first) * tiling.width}},
                    .stride = {row, 1}};
    tiles = view_in(gradient, &tiles);
    TRY(zero(&tiles));
  }
  return STATUS_OK;
}

static bool is_private(const Tensor *tensor) {
  return tensor->storage->references == 1 && tensor_is_contiguous(tensor);
}

static Status make_writable(Gradient *gradient) {
  if (!gradient->sum.storage) TRY(create_sum(gradient, (Tiling){gradient->count, 1}));
  TRY(zero_unwritten(gradient));
  return is_private(&gradient->sum) ? STATUS_OK : tensor_clone(&gradient->sum, &gradient->sum);
}

// Call this before so many additions to a sum that exists.
static Status widen_for(Gradient *gradient, int additions) {
  if (dtype_size(gradient->sum.dtype) != 2) return STATUS_OK;
  if (gradient->additions + additions > 1) {
    TRY(zero_unwritten(gradient));
    TRY(tensor_convert(&gradient->sum, &gradient->sum, gradient->place, DTYPE_FLOAT32));
  }
  gradient->additions += additions;
  return STATUS_OK;
}

static Status convert_to(Tensor *owned, const Gradient *gradient, Dtype dtype) {
  if (owned->dtype == dtype && tensor_place(owned) == gradient->place) return STATUS_OK;
  return tensor_convert(owned, owned, gradient->place, dtype);
}

static void drop_sum(Gradient *gradient) {
  tensor_release(&gradient->sum);
  gradient->additions = 0;
}

// The tiling of which the region is one tile; its count is 0 if there is none.
static Tiling tiling_of(const Gradient *gradient, const Sorted *sorted) {
  const Tensor *view = &sorted->view;
  int64_t elements = tensor_count(view), count = gradient->count / elements, reach = 1, width = 0;
  if (count > MOST_TILES || count * elements != gradient->count) return (Tiling){0};
  for (int d = view->shape.rank - 1; d >= 0; d--) {
    if (view->shape.size[d] == 1) continue;
    if (!width && view->stride[d] != reach) {
      width = reach;
      reach *= count;
    }
    if (view->stride[d] != reach) return (Tiling){0};
    reach *= view->shape.size[d];
  }
  if (!width) width = elements;
  return (view->offset - gradient->first) % width == 0 ? (Tiling){width, count} : (Tiling){0};
}

// Windows share elements, so they are added a slice at a time, along the shortest dimension that
// leaves slices which do not.
static Status add_overlapping(Tensor *target, const Tensor *g) {
  if (!tensor_overlaps_itself(target)) return add_to(target, target, g);
  int chosen = 0;
  double least = INFINITY;
  for (int d = 0; d < target->shape.rank; d++) {
    Tensor slice = *target;
    slice.shape.size[d] = 1;
    double cost = (double)target->shape.size[d] * (tensor_overlaps_itself(&slice) ? 0x1p32 : 1);
    if (target->shape.size[d] == 1 || cost >= least) continue;
    least = cost;
    chosen = d;
  }
  for (int64_t i = 0; i < target->shape.size[chosen]; i++) {
    Tensor slice = *target, part = *g;
    TRY(view_narrow(&slice, chosen, i, 1));
    TRY(view_narrow(&part, chosen, i, 1));
    TRY(add_overlapping(&slice, &part));
  }
  return STATUS_OK;
}

// If the region is a tile that nothing has written, gives its bit in `unwritten`, and else 0.
static Status find_unwritten(Gradient *gradient, const Sorted *sorted, uint64_t *tile) {
  Tiling tiling = tiling_of(gradient, sorted);
  if (tiling.count && !gradient->sum.storage) TRY(create_sum(gradient, tiling));
  bool is_tile = tiling.count && tiling.count == gradient->tiling.count &&
                 tiling.width == gradient->tiling.width;
  int64_t offset = sorted->view.offset - gradient->first;
  *tile = is_tile ? gradient->unwritten & (uint64_t)1 << (offset / tiling.width) : 0;
  return STATUS_OK;
}

static Status add_part(Gradient *gradient, const Sorted *sorted, Tensor *g) {
  uint64_t tile = 0;
  TRY(find_unwritten(gradient, sorted, &tile));
  if (!tile) {
    int additions = tensor_overlaps_itself(&sorted->view) ? 2 : gradient->sum.storage != NULL;
    TRY(make_writable(gradient));
    TRY(widen_for(gradient, additions));
  }
  TRY(convert_to(g, gradient, gradient->sum.dtype));
  Tensor target = view_in(gradient, &sorted->view);
  gradient->unwritten ^= tile;
  return tile ? tensor_copy(&target, g) : add_overlapping(&target, g);
}

static Status add_whole(Gradient *gradient, Tensor *g) {
  Tensor *sum = &gradient->sum;
  if (!sum->storage) {
    TRY(convert_to(g, gradient, gradient->dtype));
    tensor_assign(sum, g);
    return STATUS_OK;
  }
  TRY(zero_unwritten(gradient));
  TRY(widen_for(gradient, 1));
  TRY(convert_to(g, gradient, sum->dtype));
  TRY(tensor_conform(sum, sum, &g->shape));
  if (is_private(sum)) return add_to(sum, sum, g);
  OWNED Tensor total = {0};
  TRY(add_to(&total, sum, g));
  tensor_assign(sum, &total);
  return STATUS_OK;
}

// Gives the two the same sizes, summing `g` wherever the region repeats an element.
static Status line_up(Tensor *region, Tensor *g) {
  if (tensor_count(region) == tensor_count(g) || !view_expand(region, &g->shape))
    TRY(tensor_conform(g, g, &region->shape));
  Dimensions repeated = 0;
  for (int d = 0; d < region->shape.rank; d++) {
    if (region->stride[d] != 0 || region->shape.size[d] == 1) continue;
    repeated |= 1U << d;
    region->shape.size[d] = 1;
  }
  if (!repeated) return STATUS_OK;
  OWNED Tensor total = {0};
  TRY(tensor_reduce_over(&total, &(Reduction){REDUCE_SUM, g}, repeated));
  tensor_assign(g, &total);
  return STATUS_OK;
}

void gradient_cover(Gradient *gradient, const Tensor *region) {
  if (tensor_count(region) == 0) return;
  int64_t first = region->offset, end = first + tensor_extent(region);
  if (gradient->count > 0) {
    if (gradient->first + gradient->count > end) end = gradient->first + gradient->count;
    if (gradient->first < first) first = gradient->first;
  }
  gradient->first = first;
  gradient->count = end - first;
}

Status gradient_add(Gradient *gradient, const Tensor *region, const Tensor *g) {
  if (tensor_count(g) == 0) return STATUS_OK;
  Tensor distinct = *region;
  OWNED Tensor addend = {0};
  tensor_assign(&addend, g);
  addend.torch7_rules = addend.detached = false;
  TRY(line_up(&distinct, &addend));
  Sorted sorted = sort_dimensions(&distinct);
  rearrange(&addend, &sorted, false);
  return covers(gradient, &sorted) ? add_whole(gradient, &addend)
                                   : add_part(gradient, &sorted, &addend);
}

// Leaves a view of the sum in `owned`, or a copy if that has been widened.
static Status look_up(Gradient *gradient, const Sorted *sorted, Tensor *owned) {
  Tensor *sum = &gradient->sum, view;
  TRY(zero_unwritten(gradient));
  if (covers(gradient, sorted)) {
    TRY(tensor_conform(sum, sum, &sorted->view.shape));
    view = *sum;
  } else {
    TRY(tensor_contiguous(sum, sum));
    view = view_in(gradient, &sorted->view);
  }
  rearrange(&view, sorted, true);
  tensor_assign(owned, &view);
  return convert_to(owned, gradient, gradient->dtype);
}

Status gradient_take(Gradient *gradient, const Tensor *region, bool last, Tensor *owned) {
  if (!gradient->sum.storage) return STATUS_OK;
  Sorted sorted = sort_dimensions(region);
  if (last || covers(gradient, &sorted)) {
    TRY(look_up(gradient, &sorted, owned));
    drop_sum(gradient);
    return STATUS_OK;
  }
  TRY(make_writable(gradient));
  Tensor view = view_in(gradient, region);
  TRY(tensor_convert(owned, &view, gradient->place, gradient->dtype));
  return zero(&view);
}

Status gradient_claim(Gradient *gradient, const Tensor *region, Tensor *owned) {
  Sorted sorted = sort_dimensions(region);
  uint64_t tile = 0;
  TRY(find_unwritten(gradient, &sorted, &tile));
  if (!tile) return STATUS_OK;
  gradient->unwritten ^= tile;
  Tensor view = view_in(gradient, region);
  view.detached = false;
  tensor_assign(owned, &view);
  return STATUS_OK;
}

Status gradient_open(Gradient *gradient, const Tensor *region, Tensor *owned) {
  int additions = gradient->sum.storage != NULL;
  TRY(make_writable(gradient));
  TRY(widen_for(gradient, additions));
  Tensor view = view_in(gradient, region);
  tensor_assign(owned, &view);
  return STATUS_OK;
}

Status gradient_deliver(Gradient *gradient, const Tensor *region, bool last, Tensor *owned) {
  if (!gradient->sum.storage) {
    TRY(tensor_create(owned, gradient->place, gradient->dtype, &region->shape));
    return zero(owned);
  }
  Sorted sorted = sort_dimensions(region);
  OWNED Tensor view = {0};
  TRY(look_up(gradient, &sorted, &view));
  int holders = view.storage == gradient->sum.storage ? 1 + last : 1;
  bool is_own = view.storage->references == holders && tensor_is_contiguous(&view) &&
                tensor_bytes(&view) == storage_bytes(view.storage);
  if (!is_own) TRY(tensor_clone(&view, &view));
  tensor_assign(owned, &view);
  tensor_set_contiguous(owned, &region->shape);
  owned->is_view = false;
  if (last) drop_sum(gradient);
  return STATUS_OK;
}
