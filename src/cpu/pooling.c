// Pooling and upsampling on the CPU.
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

GENERIC void pool_lanes(const PoolingPlan *plan, Source source, int64_t plane) {
  int64_t width = plan->size[IMAGE_WIDTH], count = plan->size[IMAGE_HEIGHT] * width;
  size_t element_size = dtype_size(plan->dtype);
  Pixels at = {0};
  place_lanes(plan, plane, plane / plan->size[IMAGE_CHANNELS], &at);
  for (int64_t start = 0; start < count; start += CHUNK) {
    Real values[CHUNK][LANES];
    int64_t length = count - start < CHUNK ? count - start : CHUNK;
    for (int i = 0; i < length; i++) {
      pool_pixels(plan->kind, plan->backward, plan, source, &at, values[i]);
      if (++at.column == width) at.column = 0, at.row++;
    }
    FOR_LANES (lane) {
      char *result = (char *)plan->result + (at.plane[lane] * count + start) * element_size;
      convert_elements(plan->dtype, result, 1, DTYPE_FLOAT64, &values[0][lane], LANES, length);
    }
  }
}

static void pool_groups(const void *context, int64_t first, int64_t end) {
  const PoolingPlan plan = *(const PoolingPlan *)context;
  for (int64_t group = first; group < end; group++) {
    if (plan.dtype == DTYPE_FLOAT32)
      pool_lanes(&plan, (Source){DTYPE_FLOAT32, plan.source}, group * LANES);
    else
      pool_lanes(&plan, (Source){plan.dtype, plan.source}, group * LANES);
  }
}

static Status pool(const Launch *launch, const void *untyped) {
  (void)launch;
  const PoolingPlan *plan = untyped;
  const PoolingAxis *axis = plan->axis;
  int64_t planes = plane_count(plan);
  double pixels = (double)axis[0].input * axis[1].input + (double)axis[0].output * axis[1].output;
  parallel_for((planes + LANES - 1) / LANES, (double)planes * pixels * PIXEL_COST, pool_groups,
               plan);
  return STATUS_OK;
}

const Operation cpu_pooling = {pool};
