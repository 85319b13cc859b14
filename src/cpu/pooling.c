#include "core/plans/pooling.h"

#include "core/base/element.h"
#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"

typedef double Real;
typedef struct {
  Dtype dtype;
  const void *data;
} Source;

// Inlined, so that float32's loop does not look at the dtype.
#define GENERIC static inline __attribute__((always_inline))

GENERIC Real source_at(Source source, int64_t offset) {
#define LOAD(name, CONSTANT, Stored, Value) \
  case DTYPE_##CONSTANT: return load_##name(((const Stored *)source.data)[offset]);
  switch (source.dtype) {
    FLOAT_DTYPES(LOAD)
  default: return 0;
  }
}

#include "core/plans/pooled.h"

enum { CHUNK = 256, PIXEL_COST = 32 };

GENERIC void pool_plane(const PoolingPlan *plan, Source source, Pixel pixel) {
  int64_t width = plan->size[IMAGE_WIDTH], count = plan->size[IMAGE_HEIGHT] * width;
  size_t element_size = dtype_size(plan->dtype);
  char *result = (char *)plan->result + pixel.plane * count * element_size;
  for (int64_t start = 0; start < count; start += CHUNK) {
    Real values[CHUNK];
    int64_t length = count - start < CHUNK ? count - start : CHUNK;
    for (int i = 0; i < length; i++) {
      values[i] = plan->backward ? pooled_backward(plan->kind, plan, source, pixel)
                                 : pooled_forward(plan->kind, plan, source, pixel);
      if (++pixel.column == width) pixel.column = 0, pixel.row++;
    }
    convert_elements(plan->dtype, result + start * element_size, 1, DTYPE_FLOAT64, values, 1,
                     length);
  }
}

static void pool_planes(const void *context, int64_t first, int64_t end) {
  const PoolingPlan plan = *(const PoolingPlan *)context;
  int64_t channels = plan.size[IMAGE_CHANNELS];
  for (int64_t plane = first; plane < end; plane++) {
    Pixel pixel = {plane, plane / channels * plan.stride[IMAGE_BATCH] +
                              plane % channels * plan.stride[IMAGE_CHANNELS]};
    if (plan.dtype == DTYPE_FLOAT32)
      pool_plane(&plan, (Source){DTYPE_FLOAT32, plan.source}, pixel);
    else
      pool_plane(&plan, (Source){plan.dtype, plan.source}, pixel);
  }
}

static Status pool(const Launch *launch, const void *untyped) {
  (void)launch;
  const PoolingPlan *plan = untyped;
  const PoolingAxis *axis = plan->axis;
  int64_t planes = plan->size[IMAGE_BATCH] * plan->size[IMAGE_CHANNELS];
  double pixels = (double)axis[0].input * axis[1].input + (double)axis[0].output * axis[1].output;
  parallel_for(planes, (double)planes * pixels * PIXEL_COST, pool_planes, plan);
  return STATUS_OK;
}

const Operation cpu_pooling = {pool};
