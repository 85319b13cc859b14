#include "cuda/ops/convolution/implicit.h"

#include <math.h>

#include "cuda/ops/hopper.h"
#include "cuda/runtime.h"
#include "kernels/convolution/implicit.h"

enum { FOLDED_ITEMS = 1 << 26 }; // the patches of a batch of images, unless one image has more

static int pieces(int size, int piece) { return (size + piece - 1) / piece; }

// The first group of some images as a matrix of pixels by channels, or of weights as one of lines
// by outputs.
static NestedMatrix as_matrix(const ConvolutionPlan *plan, ConvolutionTensor which) {
  const int64_t *size = plan->problem.size[which];
  int first = (int)size[0], second = (int)size[1], height = (int)size[2], width = (int)size[3];
  int area = height * width, block = second * area, groups = (int)plan->problem.window.groups;
  float *data = plan->data[which];
  if (which == CONVOLUTION_W)
    return (NestedMatrix){data, {second, height, width}, {area, width, 1}, first / groups, block};
  return (NestedMatrix){data, {first, height, width}, {block, width, 1}, second / groups, area};
}

// Exchanges the weights' inputs and outputs.
static NestedMatrix by_inputs(NestedMatrix w) {
  return (NestedMatrix){w.data,
                        {w.columns, w.size[1], w.size[2]},
                        {w.column_stride, w.stride[1], w.stride[2]},
                        w.size[0],
                        w.stride[0]};
}

// Each pixel alone.
static Patches as_patches(const ConvolutionPlan *plan, ConvolutionTensor which) {
  NestedMatrix matrix = as_matrix(plan, which);
  Patches patches = {matrix.data, matrix.size[0], matrix.columns, matrix.stride[0]};
  for (int axis = 0; axis < IMAGE_AXES; axis++) {
    int side = matrix.size[1 + axis];
    patches.axis[axis] = (PatchAxis){side, side, .taps = 1, .stride = 1, .dilation = 1};
  }
  return patches;
}

static Patches input_patches(const ConvolutionPlan *plan) {
  const ConvolutionProblem *problem = &plan->problem;
  Patches patches = as_patches(plan, CONVOLUTION_X);
  for (int axis = 0; axis < IMAGE_AXES; axis++)
    patches.axis[axis] = (PatchAxis){patches.axis[axis].extent,
                                     (int)problem->size[CONVOLUTION_Y][IMAGE_HEIGHT + axis],
                                     (int)problem->size[CONVOLUTION_W][IMAGE_HEIGHT + axis],
                                     -(int)problem->window.padding[axis],
                                     (int)problem->window.stride[axis],
                                     (int)problem->window.dilation[axis]};
  return patches;
}

// `b` is split in a pass of its own. With one tap it can be either operand, so it is the smaller.
static ImplicitProduct weight_gradient(const ConvolutionPlan *plan) {
  Patches patches = input_patches(plan);
  NestedMatrix x = as_matrix(plan, CONVOLUTION_X), y = as_matrix(plan, CONVOLUTION_Y),
               w = as_matrix(plan, CONVOLUTION_W);
  bool exchanges = x.columns < y.columns;
  for (int axis = 0; exchanges && axis < IMAGE_AXES; axis++) {
    const PatchAxis *a = &patches.axis[axis];
    exchanges = a->taps == 1 && a->start == 0 && (a->positions - 1) * a->stride < a->extent;
    x.size[1 + axis] = a->positions;
    x.stride[1 + axis] *= a->stride;
  }
  return exchanges ? (ImplicitProduct){as_patches(plan, CONVOLUTION_Y), x, by_inputs(w), true}
                   : (ImplicitProduct){patches, y, w, true};
}

// With a stride of 1, the input's gradient is a convolution by the reversed window.
static ImplicitProduct input_gradient(const ConvolutionPlan *plan) {
  Patches patches = input_patches(plan), gradients = as_patches(plan, CONVOLUTION_Y);
  for (int axis = 0; axis < IMAGE_AXES; axis++) {
    PatchAxis a = patches.axis[axis];
    gradients.axis[axis] = (PatchAxis){a.positions, a.extent, a.taps, -a.start, 1, -a.dilation};
  }
  return (ImplicitProduct){gradients, by_inputs(as_matrix(plan, CONVOLUTION_W)),
                           as_matrix(plan, CONVOLUTION_X), false, plan->bias};
}

// Otherwise, or if few channels would leave the tiles empty, the patches' gradients are written out
// and then folded. This is how many elements an image has of them, or 0.
static int64_t folded_items(const ConvolutionProblem *problem) {
  const int64_t *w = problem->size[CONVOLUTION_W], *y = problem->size[CONVOLUTION_Y],
                *stride = problem->window.stride;
  int64_t taps = w[IMAGE_HEIGHT] * w[IMAGE_WIDTH], channels = w[1] * problem->window.groups;
  bool folds = stride[0] * stride[1] > 1 || (taps > 1 && 4 * channels <= w[0] && w[1] <= 16);
  return folds && problem->written == CONVOLUTION_X
             ? channels * taps * y[IMAGE_HEIGHT] * y[IMAGE_WIDTH]
             : 0;
}

static ImplicitProduct patch_gradients(const ConvolutionPlan *plan, float *patches) {
  NestedMatrix w = as_matrix(plan, CONVOLUTION_W), c = as_matrix(plan, CONVOLUTION_Y);
  c.data = patches;
  c.columns = nested_rows(&w);
  c.stride[0] = (int)folded_items(&plan->problem);
  NestedMatrix b = {w.data, {w.columns, 1, 1}, {w.column_stride}, c.columns, 1};
  return (ImplicitProduct){as_patches(plan, CONVOLUTION_Y), b, c};
}

static ImplicitProduct product_of(const ConvolutionPlan *plan, float *patches) {
  if (plan->problem.written == CONVOLUTION_W) return weight_gradient(plan);
  if (plan->problem.written == CONVOLUTION_X)
    return folded_items(&plan->problem) ? patch_gradients(plan, patches) : input_gradient(plan);
  return (ImplicitProduct){input_patches(plan), as_matrix(plan, CONVOLUTION_W),
                           as_matrix(plan, CONVOLUTION_Y), false, plan->bias};
}

static int images_in(const ConvolutionPlan *plan) {
  return (int)plan->problem.size[CONVOLUTION_X][IMAGE_BATCH];
}

// The plan for as many images, from the `first` on, as are done at once.
static ConvolutionPlan batch_at(const ConvolutionPlan *plan, int first) {
  ConvolutionPlan batch = *plan;
  int all = images_in(plan), items = (int)folded_items(&plan->problem);
  int images = items ? pieces(all, pieces(all, pieces(FOLDED_ITEMS, items))) : all;
  for (int t = CONVOLUTION_X; t <= CONVOLUTION_Y; t += CONVOLUTION_Y - CONVOLUTION_X) {
    if (first > 0)
      batch.data[t] = (float *)plan->data[t] + convolution_count(&plan->problem, t) / all * first;
    batch.problem.size[t][IMAGE_BATCH] = images < all - first ? images : all - first;
  }
  return batch;
}

// The plan with that group first.
static ConvolutionPlan group_at(const ConvolutionPlan *plan, int group) {
  ConvolutionPlan shifted = *plan;
  for (int t = 0; t < CONVOLUTION_TENSORS; t++) {
    NestedMatrix matrix = as_matrix(plan, t);
    shifted.data[t] = matrix.data + (ptrdiff_t)group * matrix.columns * matrix.column_stride;
  }
  int channels = as_matrix(plan, plan->problem.written).columns;
  if (plan->bias) shifted.bias = (const float *)plan->bias + (ptrdiff_t)group * channels;
  return shifted;
}

// In microseconds, on an H100.
static double estimate(const ImplicitTiling *t, int multiprocessors) {
  double stage = 0.45 + 0.0045 * t->columns, epilogue = 0.6 + 0.012 * t->columns;
  int partials = (t->tiles - t->whole_tiles) * t->splits;
  double whole = pieces(t->whole_tiles, multiprocessors) * (t->stages * stage + epilogue),
         split = pieces(partials, multiprocessors) * (t->split_stages * stage + epilogue);
  return whole + (partials ? split + 3 + 0.04 * t->splits + 2e-4 * partials * t->columns : 0);
}

static ImplicitTiling choose_tiling(const ImplicitProduct *product, int multiprocessors) {
  ImplicitTiling best = {0};
  double least = INFINITY;
  for (int columns = 32; columns <= IMPLICIT_MOST_COLUMNS; columns += 32) {
    ImplicitTiling t = {columns, pieces(product->c.columns, columns)};
    t.tiles = t.across * pieces(nested_rows(&product->c), IMPLICIT_ROWS);
    t.stages = pieces(nested_rows(&product->b), IMPLICIT_DEPTH);
    int rest = t.tiles % multiprocessors;
    for (int waves = 0; waves <= (rest ? 3 : 0); waves++) { // that the rest is split among
      t.split_stages = pieces(t.stages, waves ? waves * multiprocessors / rest : 1);
      t.splits = pieces(t.stages, t.split_stages);
      t.whole_tiles = t.tiles - (t.splits > 1 ? rest : 0);
      double time = estimate(&t, multiprocessors);
      if (time < least) least = time, best = t;
    }
  }
  return best;
}

static bool fits_kernel(const ConvolutionPlan *plan) {
  if (plan->problem.dtype != DTYPE_FLOAT32 ||
      folded_items(&plan->problem) > IMPLICIT_MOST_ITEMS / 2)
    return false;
  Patches a = product_of(plan, NULL).a;
  return checked_taps(&a.axis[0]) + checked_taps(&a.axis[1]) <= IMPLICIT_MOST_TAPS;
}

// The scratch holds the product's own, and then any patches.
static ImplicitTiling tile_batch(const Device *device, const ConvolutionPlan *batch) {
  ImplicitProduct product = product_of(batch, NULL);
  return choose_tiling(&product, cuda_device(device)->multiprocessors);
}

Status implicit_prepare(const Device *device, const ConvolutionPlan *plan,
                        Preparation *preparation) {
  if (!fits_kernel(plan)) return STATUS_DECLINED;
  TRY(check_hopper(device));
  for (int first = 0; first < images_in(plan);) {
    ConvolutionPlan batch = batch_at(plan, first);
    ImplicitTiling tiling = tile_batch(device, &batch);
    size_t bytes = implicit_scratch_bytes(&tiling) +
                   sizeof(float) * images_in(&batch) * folded_items(&plan->problem);
    if (bytes > preparation->scratch_bytes) preparation->scratch_bytes = bytes;
    first += images_in(&batch);
  }
  return STATUS_OK;
}

Status implicit_run(const Launch *launch, const ConvolutionPlan *plan) {
  const CudaDevice *gpu = cuda_device(launch->device);
  cudaError_t error = cudaSuccess;
  for (int first = 0; !error && first < images_in(plan);) {
    ConvolutionPlan batch = batch_at(plan, first);
    ImplicitTiling tiling = tile_batch(launch->device, &batch);
    float *patches = (float *)((char *)launch->scratch + implicit_scratch_bytes(&tiling));
    Patches images = input_patches(&batch);
    int groups = (int)plan->problem.window.groups;
    int64_t items = folded_items(&plan->problem);
    for (int g = 0; !error && g < groups; g++) {
      ConvolutionPlan group = group_at(&batch, g);
      ImplicitProduct product = product_of(&group, patches + items / groups * g);
      error = launch_implicit(&product, &tiling, launch->scratch, gpu->ordinal,
                              gpu->multiprocessors, launch->stream);
    }
    images.channels *= groups;
    if (!error && items) error = launch_fold(&images, patches, plan->bias, launch->stream);
    first += images_in(&batch);
  }
  return cuda_check(launch->device, error, "starting a convolution");
}
