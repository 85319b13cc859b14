#include "cuda/ops/cudnn/convolution.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/ops/cudnn/engine.h"
#include "cuda/runtime.h"

enum { MOST_CACHED = 4096, SPARE_WORKSPACE = 256 << 20 };

typedef struct {
  ConvolutionProblem problem; // first, as the key
  Engine engine;              // with no plan, where cuDNN has none
} Entry;

// A handle serves one thread at a time.
typedef struct {
  pthread_mutex_t lock;
  CudnnHandle handle;
  void *cache; // a search tree of entries
  int cached;
} Convolver;

static Convolver convolvers[MAX_GPUS + 1]; // glibc's mutex initialiser is all zeros

static const int64_t ids[CONVOLUTION_TENSORS] = {'x', 'w', 'y'};

static int data_type(Dtype dtype) {
  static const int types[] = {[DTYPE_FLOAT32] = CUDNN_DATA_FLOAT,
                              [DTYPE_FLOAT64] = CUDNN_DATA_DOUBLE,
                              [DTYPE_FLOAT16] = CUDNN_DATA_HALF,
                              [DTYPE_BFLOAT16] = CUDNN_DATA_BFLOAT16};
  return types[dtype];
}

static Status describe_tensor(Descriptor *owned, const ConvolutionProblem *problem,
                              ConvolutionTensor which) {
  const int64_t *size = problem->size[which], alignment = CONVOLUTION_ALIGNMENT;
  int64_t pixel = problem->channels_last ? size[1] : 1;
  const int64_t stride[] = {size[1] * size[2] * size[3],
                            problem->channels_last ? 1 : size[2] * size[3], size[3] * pixel, pixel};
  int type = data_type(problem->dtype);
  return DESCRIBE(owned, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                  ATTRIBUTE(TENSOR_DATA_TYPE, DATA_TYPE, 1, &type),
                  ATTRIBUTE(TENSOR_DIMENSIONS, INT64, IMAGE_RANK, size),
                  ATTRIBUTE(TENSOR_STRIDES, INT64, IMAGE_RANK, stride),
                  ATTRIBUTE(TENSOR_UNIQUE_ID, INT64, 1, &ids[which]),
                  ATTRIBUTE(TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment));
}

// cuDNN finds the groups from the sizes.
static Status describe_window(Descriptor *owned, const ConvolutionProblem *problem) {
  const ConvolutionWindow *window = &problem->window;
  const int64_t axes = IMAGE_AXES;
  int type = data_type(compute_dtype(problem->dtype)), mode = CUDNN_CROSS_CORRELATION;
  return DESCRIBE(owned, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                  ATTRIBUTE(CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &type),
                  ATTRIBUTE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode),
                  ATTRIBUTE(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &axes),
                  ATTRIBUTE(CONVOLUTION_PRE_PADDINGS, INT64, axes, window->padding),
                  ATTRIBUTE(CONVOLUTION_POST_PADDINGS, INT64, axes, window->padding),
                  ATTRIBUTE(CONVOLUTION_DILATIONS, INT64, axes, window->dilation),
                  ATTRIBUTE(CONVOLUTION_FILTER_STRIDES, INT64, axes, window->stride));
}

#define OF(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
#define PASS(kind, pass, x, w, y)                                                      \
  {                                                                                    \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, OF(pass, x), OF(pass, w), \
        OF(pass, y), OF(pass, CONV_DESC), OF(pass, ALPHA), OF(pass, BETA)              \
  }

// Each pass has its own names for the same attributes.
static const struct Pass {
  int kind, x, w, y, window, alpha, beta;
} passes[] = {[CONVOLUTION_X] = PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY),
              [CONVOLUTION_W] = PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
              [CONVOLUTION_Y] = PASS(FORWARD, FORWARD, X, W, Y)};

// Engines for weights' gradients that lose precision, and in cuDNN 9.14 have no note that says so.
static const uint64_t WINOGRAD = 1ULL << 17;
static const uint64_t ROUNDS_EACH_SPLIT = 1ULL << 47; // adds the splits of k in the 16-bit result
static const uint64_t ROUNDS_DEPTHWISE = 1ULL << 61;  // has ten roundings' error in float16

// Other Winograd engines would show by their workspace, which is more than twice the tensors. In 16
// bits that says nothing, since tensor cores want copies with the channels last and padded.
static EngineLimits limits_of(const ConvolutionProblem *problem) {
  size_t bytes = 0, size = dtype_size(problem->dtype);
  for (int t = 0; t < CONVOLUTION_TENSORS; t++) bytes += convolution_count(problem, t) * size;
  uint64_t inexact = WINOGRAD | (size == 2 ? ROUNDS_EACH_SPLIT | ROUNDS_DEPTHWISE : 0);
  return (EngineLimits){problem->dtype, size == 2 ? SPARE_WORKSPACE + 3 * bytes : 2 * bytes,
                        problem->written == CONVOLUTION_W ? inexact : 0};
}

static Status choose(CudnnHandle handle, const ConvolutionProblem *problem, Engine *engine) {
  static const float floats[] = {0, 1};
  static const double doubles[] = {0, 1};
  bool is_double = problem->dtype == DTYPE_FLOAT64;
  int real = is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT, part = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const void *zero = is_double ? (const void *)&doubles[0] : &floats[0],
             *one = is_double ? (const void *)&doubles[1] : &floats[1];
  const struct Pass *pass = &passes[problem->written];

  OWNED_DESCRIPTOR x = NULL, w = NULL, y = NULL, window = NULL, operation = NULL, graph = NULL;
  TRY(describe_tensor(&x, problem, CONVOLUTION_X));
  TRY(describe_tensor(&w, problem, CONVOLUTION_W));
  TRY(describe_tensor(&y, problem, CONVOLUTION_Y));
  TRY(describe_window(&window, problem));
  TRY(DESCRIBE(&operation, pass->kind, {pass->x, part, 1, &x}, {pass->w, part, 1, &w},
               {pass->y, part, 1, &y}, {pass->window, part, 1, &window},
               {pass->alpha, real, 1, one}, {pass->beta, real, 1, zero}));
  TRY(DESCRIBE(&graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
               ATTRIBUTE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &operation),
               ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle)));
  return engine_choose(handle, graph, limits_of(problem), engine);
}

static int compare_problems(const void *a, const void *b) {
  return memcmp(a, b, sizeof(ConvolutionProblem));
}

static void release_entry(void *entry) {
  engine_release(&((Entry *)entry)->engine);
  free(entry);
}

static Status start_and_choose(const Device *device, Convolver *convolver, Entry *entry) {
  CUDA_ENTER(device);
  CudnnHandle handle = convolver->handle;
  if (!handle) TRY(cudnn_check(cudnn.Create(&handle)));
  convolver->handle = handle;
  TRY(cudnn_check(cudnn.SetStream(handle, NULL))); // the last one may have gone, or be recording
  if (convolver->cached == MOST_CACHED) {
    tdestroy(convolver->cache, release_entry);
    convolver->cache = NULL;
    convolver->cached = 0;
  }
  return choose(handle, &entry->problem, &entry->engine);
}

// The engine is valid while the lock is held.
static Status find_engine(const Device *device, Convolver *convolver,
                          const ConvolutionProblem *problem, const Engine **engine) {
  Entry **found = tfind(problem, &convolver->cache, compare_problems);
  if (!found) {
    Entry *entry = malloc(sizeof *entry);
    if (!entry) return NO_HOST_MEMORY();
    *entry = (Entry){*problem};
    Status status = start_and_choose(device, convolver, entry);
    bool is_settled = status == STATUS_OK || status == STATUS_DECLINED;
    if (is_settled) found = tsearch(entry, &convolver->cache, compare_problems);
    if (!found) {
      release_entry(entry);
      return is_settled ? NO_HOST_MEMORY() : status;
    }
    convolver->cached++;
  }
  *engine = &(*found)->engine;
  return (*engine)->plan ? STATUS_OK : STATUS_DECLINED;
}

// Its engines count in 32 bits, and pad both ends alike.
static bool suits_cudnn(const ConvolutionProblem *problem) {
  const ConvolutionWindow *window = &problem->window;
  for (int t = 0; t < CONVOLUTION_TENSORS; t++)
    if (convolution_count(problem, t) > INT32_MAX) return false;
  for (int axis = 0; axis < IMAGE_AXES; axis++) {
    int d = IMAGE_HEIGHT + axis;
    int64_t padded = problem->size[CONVOLUTION_X][d] + 2 * window->padding[axis];
    int64_t slack = padded - (problem->size[CONVOLUTION_W][d] - 1) * window->dilation[axis] - 1;
    if (padded > INT32_MAX || slack < 0 ||
        slack / window->stride[axis] + 1 != problem->size[CONVOLUTION_Y][d])
      return false;
  }
  return true;
}

Status cudnn_prepare(const Device *device, const ConvolutionPlan *plan, Preparation *preparation) {
  if (plan->bias || !suits_cudnn(&plan->problem) || !cudnn_is_present()) return STATUS_DECLINED;
  Convolver *convolver = &convolvers[device->index];
  const Engine *engine = NULL;
  pthread_mutex_lock(&convolver->lock);
  Status status = find_engine(device, convolver, &plan->problem, &engine);
  if (status == STATUS_OK) preparation->scratch_bytes = engine->workspace_bytes;
  pthread_mutex_unlock(&convolver->lock);
  return status;
}

// Another thread may have emptied the cache since `prepare`, but the choice is always the same.
static Status execute(const Launch *launch, Convolver *convolver, const ConvolutionPlan *plan) {
  const Engine *engine = NULL;
  TRY(find_engine(launch->device, convolver, &plan->problem, &engine));
  if (engine->workspace_bytes > launch->preparation->scratch_bytes) return STATUS_DECLINED;
  OWNED_DESCRIPTOR addresses = NULL;
  TRY(DESCRIBE(&addresses, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
               ATTRIBUTE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, CONVOLUTION_TENSORS, plan->data),
               ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS, INT64, CONVOLUTION_TENSORS, ids),
               ATTRIBUTE(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &launch->scratch)));
  TRY(cudnn_check(cudnn.SetStream(convolver->handle, launch->stream)));
  return cudnn_check(cudnn.BackendExecute(convolver->handle, engine->plan, addresses));
}

Status cudnn_run(const Launch *launch, const ConvolutionPlan *plan) {
  Convolver *convolver = &convolvers[launch->device->index];
  pthread_mutex_lock(&convolver->lock);
  Status status = execute(launch, convolver, plan);
  pthread_mutex_unlock(&convolver->lock);
  return status;
}
