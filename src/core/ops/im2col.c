// The patch of `x` under each position of `y` becomes a column of a matrix (im2col), which the
// weights multiply. That matrix repeats `x` many times, so it is made for one tile of `y` at a
// time.
#include "core/ops/im2col.h"

#include "core/base/counts.h"
#include "core/ops/map.h"
#include "core/ops/matmul.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

// For a tile's patches and outputs together. The CPU wants them in its cache, and a GPU wants
// products large enough to fill it.
enum { HOST_TILE_BYTES = 8 << 20, GPU_TILE_BYTES = 256 << 20 };
enum { ALIGNMENT = 64 }; // in elements

// A part of `y`, with all its channels.
typedef struct {
  int64_t start[IMAGE_RANK], size[IMAGE_RANK];
} Tile;

typedef struct {
  const ConvolutionProblem *problem;
  Tensor x, y;             // channels × batch × height × width
  Tensor weights;          // groups × outputs × taps of all the inputs
  Tensor patches, outputs; // room for the largest tile
} Work;

static int64_t ceil_at_least_0(int64_t a, int64_t b) { return a > 0 ? (a + b - 1) / b : 0; }

static int64_t positions(const Tile *tile) {
  return tile->size[IMAGE_BATCH] * tile->size[IMAGE_HEIGHT] * tile->size[IMAGE_WIDTH];
}

static Tensor shaped(const Tensor *room, Shape shape) {
  Tensor view = *room;
  tensor_set_contiguous(&view, &shape);
  return view;
}

static Tensor as_images(const Tensor *room, int64_t channels, const Tile *tile) {
  const int64_t *size = tile->size;
  return shaped(room,
                (Shape){4, {channels, size[IMAGE_BATCH], size[IMAGE_HEIGHT], size[IMAGE_WIDTH]}});
}

static Status multiply(Tensor result, Tensor a, Tensor b, bool accumulates) {
  return tensor_matmul(&result, &(Product){&a, &b, accumulates ? &result : NULL, 1, accumulates});
}

static Tensor transposed(Tensor tensor, int first, int second) {
  view_transpose(&tensor, first, second);
  return tensor;
}

// Narrows `x` to what one tap of the window reads, and `patch` to the positions at which that tap
// is not in the padding. False if there are none.
static bool align_tap(const Work *work, const Tile *tile, int axis, int64_t tap, Tensor *x,
                      Tensor *patch) {
  const ConvolutionWindow *window = &work->problem->window;
  int d = IMAGE_HEIGHT + axis;
  int64_t stride = window->stride[axis];
  int64_t origin = tile->start[d] * stride + tap * window->dilation[axis] - window->padding[axis];
  int64_t first = ceil_at_least_0(-origin, stride);
  int64_t count = least(tile->size[d], ceil_at_least_0(x->shape.size[d] - origin, stride)) - first;
  if (count <= 0) return false;
  view_narrow(patch, d, first, count);
  view_narrow(x, d, origin + first * stride, (count - 1) * stride + 1);
  view_step(x, d, stride);
  return true;
}

typedef Status (*TapMove)(Tensor *x, Tensor *patch);

static Status gather_tap(Tensor *x, Tensor *patch) { return tensor_copy(patch, x); }

static Status scatter_tap(Tensor *x, Tensor *patch) {
  return tensor_map(x, &(MapCall){MAP_add, {{x}, {patch}}, UNIT_SCALE});
}

static Status each_tap(const Work *work, const Tile *tile, TapMove move) {
  const int64_t *w = work->problem->size[CONVOLUTION_W];
  int64_t taps = w[IMAGE_HEIGHT] * w[IMAGE_WIDTH];
  for (int64_t tap = 0; tap < taps; tap++) {
    Tensor x = work->x, patch = as_images(&work->patches, x.shape.size[0], tile);
    patch.offset += tap * positions(tile);
    patch.stride[0] = taps * positions(tile);
    TRY(view_narrow(&x, 1, tile->start[IMAGE_BATCH], tile->size[IMAGE_BATCH]));
    if (align_tap(work, tile, 0, tap / w[IMAGE_WIDTH], &x, &patch) &&
        align_tap(work, tile, 1, tap % w[IMAGE_WIDTH], &x, &patch))
      TRY(move(&x, &patch));
  }
  return STATUS_OK;
}

static bool meets_padding(const Work *work, const Tile *tile) {
  for (int axis = 0; axis < IMAGE_AXES; axis++) {
    int d = IMAGE_HEIGHT + axis;
    const int64_t ends[] = {0, work->problem->size[CONVOLUTION_W][d] - 1};
    for (int i = 0; i < 2; i++) {
      Tensor x = work->x, patch = as_images(&work->patches, 1, tile);
      if (!align_tap(work, tile, axis, ends[i], &x, &patch) || patch.shape.size[d] < tile->size[d])
        return true;
    }
  }
  return false;
}

static Status convolve_tile(const Work *work, const Tile *tile, bool is_first) {
  const int64_t *size = work->weights.shape.size;
  Tensor patches = shaped(&work->patches, (Shape){3, {size[0], size[2], positions(tile)}}),
         outputs = shaped(&work->outputs, (Shape){3, {size[0], size[1], positions(tile)}}),
         images = as_images(&work->outputs, size[0] * size[1], tile), y = work->y;
  TRY(view_narrow(&y, 1, tile->start[IMAGE_BATCH], tile->size[IMAGE_BATCH]));
  for (int d = IMAGE_HEIGHT; d < IMAGE_RANK; d++)
    TRY(view_narrow(&y, d, tile->start[d], tile->size[d]));

  ConvolutionTensor written = work->problem->written;
  if (written != CONVOLUTION_Y) TRY(tensor_copy(&images, &y));
  if (written == CONVOLUTION_X) {
    TRY(multiply(patches, transposed(work->weights, 1, 2), outputs, false));
    return each_tap(work, tile, scatter_tap);
  }
  if (meets_padding(work, tile)) TRY(tensor_fill(&patches, (Scalar){0}));
  TRY(each_tap(work, tile, gather_tap));
  if (written == CONVOLUTION_W)
    return multiply(work->weights, outputs, transposed(patches, 1, 2), !is_first);
  TRY(multiply(outputs, work->weights, patches, false));
  return tensor_copy(&y, &images);
}

// Whole images if they fit, or else whole rows, or else part of a row; in parts of even size.
static Tile largest_tile(const int64_t *y, int64_t room) {
  static const int order[] = {IMAGE_WIDTH, IMAGE_HEIGHT, IMAGE_BATCH};
  Tile tile = {0};
  for (int i = 0; i < 3; i++) {
    int d = order[i];
    int64_t parts = ceil_at_least_0(y[d], room > 1 ? room : 1);
    tile.size[d] = ceil_at_least_0(y[d], parts);
    room /= y[d];
  }
  return tile;
}

static bool next_tile(Tile *tile, const Tile *largest, const int64_t *y) {
  bool carries = true;
  for (int d = IMAGE_WIDTH; d >= 0 && carries; d--) {
    if (d == IMAGE_CHANNELS) continue;
    tile->start[d] += largest->size[d];
    carries = tile->start[d] >= y[d];
    if (carries) tile->start[d] = 0;
    tile->size[d] = least(largest->size[d], y[d] - tile->start[d]);
  }
  return !carries;
}

static Status create_workspace(Tensor *owned, const Tensor *like, int64_t count) {
  return tensor_create(owned, tensor_place(like), like->dtype, &(Shape){1, {count}});
}

// The weights and the written tensor have the dtype in which the products are done.
static Status convolve_tiles(const ConvolutionProblem *problem, const Tensor *const *tensors) {
  const Tensor *w = tensors[CONVOLUTION_W];
  const int64_t *y = problem->size[CONVOLUTION_Y];
  int64_t groups = problem->window.groups, depth = tensor_count(w) / y[IMAGE_CHANNELS];
  Place *place = tensor_place(w);
  int64_t bytes = place->backend->is_host ? HOST_TILE_BYTES : GPU_TILE_BYTES;
  // Each tile reads all the weights, so a tile much smaller than they are would waste its time.
  int64_t elements = bytes / (int64_t)dtype_size(w->dtype) + tensor_count(w);
  Tile largest = largest_tile(y, elements / (groups * depth + y[IMAGE_CHANNELS])), tile = largest;

  int64_t patch_count = ceil_at_least_0(groups * depth * positions(&tile), ALIGNMENT) * ALIGNMENT;
  OWNED Tensor weights = {0}, patches = {0};
  TRY(tensor_conform(&weights, w, &(Shape){3, {groups, y[IMAGE_CHANNELS] / groups, depth}}));
  TRY(create_workspace(&patches, w, patch_count + y[IMAGE_CHANNELS] * positions(&tile)));
  Tensor outputs = patches;
  outputs.offset = patch_count;
  Work work = {problem,
               transposed(*tensors[CONVOLUTION_X], 0, 1),
               transposed(*tensors[CONVOLUTION_Y], 0, 1),
               weights,
               patches,
               outputs};
  if (problem->written == CONVOLUTION_X) TRY(tensor_fill(tensors[CONVOLUTION_X], (Scalar){0}));
  TRY(convolve_tile(&work, &tile, true));
  while (next_tile(&tile, &largest, y)) TRY(convolve_tile(&work, &tile, false));
  return STATUS_OK;
}

// Gradients are sums over tiles or taps, which 16 bits would round at every term.
static Status sum_in_float32(const ConvolutionProblem *problem, const Tensor *const *tensors) {
  const Tensor *out = tensors[problem->written], *w = tensors[CONVOLUTION_W];
  OWNED Tensor sum = {0}, weights = {0};
  TRY(tensor_create(&sum, tensor_place(out), DTYPE_FLOAT32, &out->shape));
  if (w != out) TRY(tensor_convert(&weights, w, tensor_place(w), DTYPE_FLOAT32));
  const Tensor *wide[] = {tensors[CONVOLUTION_X], &weights, tensors[CONVOLUTION_Y]};
  wide[problem->written] = &sum;
  TRY(convolve_tiles(problem, wide));
  return tensor_copy(out, &sum);
}

static bool view_as_matrices(Tensor *images) {
  const int64_t *size = images->shape.size;
  return view_reshape(images, &(Shape){3, {size[0], size[1], size[2] * size[3]}});
}

// With a 1×1 window the images are the patches already.
static Status convolve_pointwise(ConvolutionTensor written, const Tensor *const *tensors) {
  Tensor x = *tensors[CONVOLUTION_X], w = *tensors[CONVOLUTION_W], y = *tensors[CONVOLUTION_Y];
  if (written == CONVOLUTION_W || !view_as_matrices(&x) || !view_as_matrices(&y))
    return STATUS_DECLINED;
  w.shape.rank = 2;
  return written == CONVOLUTION_Y ? multiply(y, w, x, false)
                                  : multiply(x, transposed(w, 0, 1), y, false);
}

Status convolve_by_products(const ConvolutionProblem *problem, const Tensor *const *tensors) {
  Status status = convolution_is_pointwise(problem) ? convolve_pointwise(problem->written, tensors)
                                                    : STATUS_DECLINED;
  if (status != STATUS_DECLINED) return status;
  bool is_narrow = compute_dtype(problem->dtype) != problem->dtype;
  return is_narrow && problem->written != CONVOLUTION_Y ? sum_in_float32(problem, tensors)
                                                        : convolve_tiles(problem, tensors);
}
