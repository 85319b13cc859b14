// Pooling and upsampling on the CPU.
#include "core/plans/pooling.h"

#include "core/base/element.h"
#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"

enum { LANES = 4 };
typedef double Real;
typedef int64_t Offset;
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

GENERIC void pool_lanes(const PoolingPlan *plan, Dtype dtype, int64_t group) {
  int64_t width = plan->size[IMAGE_WIDTH], count = plan->size[IMAGE_HEIGHT] * width;
  size_t element_size = dtype_size(plan->dtype);
  Pixels at = {0};
  place_lanes(plan, group / groups_of_lanes(plan), group % groups_of_lanes(plan), &at);
  Source source = {dtype, (const char *)plan->source + at.offset * element_size};
  for (int64_t start = 0; start < count; start += CHUNK) {
    Real values[CHUNK][LANES];
    int64_t length = count - start < CHUNK ? count - start : CHUNK;
    for (int i = 0; i < length; i++) {
      pool_pixels(plan->kind, plan->backward, plan, source, &at, values[i]);
      if (++at.column == width) at.column = 0, at.row++;
    }
    for (int lane = 0; lane <= at.last_lane; lane++) {
      char *result = (char *)plan->result + ((at.plane + lane) * count + start) * element_size;
      convert_elements(plan->dtype, result, 1, DTYPE_FLOAT64, &values[0][lane], LANES, length);
    }
  }
}

static void pool_groups(const void *context, int64_t first, int64_t end) {
  const PoolingPlan plan = *(const PoolingPlan *)context;
  for (int64_t group = first; group < end; group++) {
    if (plan.dtype == DTYPE_FLOAT32)
      pool_lanes(&plan, DTYPE_FLOAT32, group);
    else
      pool_lanes(&plan, plan.dtype, group);
  }
}

static Status pool(const Launch *launch, const void *untyped) {
  (void)launch;
  const PoolingPlan *plan = untyped;
  const PoolingAxis *axis = plan->axis;
  int64_t images = plan->size[IMAGE_BATCH], planes = images * plan->size[IMAGE_CHANNELS];
  double pixels = (double)axis[0].input * axis[1].input + (double)axis[0].output * axis[1].output;
  parallel_for(images * groups_of_lanes(plan), (double)planes * pixels * PIXEL_COST, pool_groups,
               plan);
  return STATUS_OK;
}

const Operation cpu_pooling = {pool};
