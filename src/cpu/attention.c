// Attention and rotary position embedding on the CPU.
#include "core/plans/rotary.h"
#include "cpu/convert.h"
#include "cpu/operations.h"

// Attention composed of BLAS's products is as fast as a fused loop would be.
static Status decline(const Device *device, const void *plan, Preparation *preparation) {
  (void)device, (void)plan, (void)preparation;
  return STATUS_DECLINED;
}

enum { CHUNK = 128 };

// Some pairs of one row, in every head.
static void turn_pairs(const RotaryPlan *plan, int64_t row, int64_t first, int count) {
  double cosine[CHUNK], sine[CHUNK], x[2][CHUNK], turned[2][CHUNK];
  for (int i = 0; i < count; i++) sincos(rotary_angle(plan, row, first + i), &sine[i], &cosine[i]);
  size_t size = dtype_size(plan->dtype);
  for (int64_t index = 0; index < plan->batch * plan->heads; index++) {
    int64_t batch = index / plan->heads, head = index % plan->heads;
    int64_t from = rotary_index(&plan->x, batch, head, row, first);
    int64_t to = rotary_index(&plan->out, batch, head, row, first);
    for (int side = 0; side < 2; side++, from += plan->x.partner_stride)
      convert_elements(DTYPE_FLOAT64, x[side], 1, plan->dtype, (char *)plan->x.data + from * size,
                       plan->x.pair_stride, count);
    for (int i = 0; i < count; i++) {
      turned[0][i] = x[0][i] * cosine[i] - x[1][i] * sine[i];
      turned[1][i] = x[1][i] * cosine[i] + x[0][i] * sine[i];
    }
    for (int side = 0; side < 2; side++, to += plan->out.partner_stride)
      convert_elements(plan->dtype, (char *)plan->out.data + to * size, plan->out.pair_stride,
                       DTYPE_FLOAT64, turned[side], 1, count);
  }
}

static Status rotary(const Launch *launch, const void *untyped) {
  (void)launch;
  const RotaryPlan *plan = untyped;
  for (int64_t row = 0; row < plan->length; row++)
    for (int64_t first = 0; first < plan->pairs; first += CHUNK)
      turn_pairs(plan, row, first,
                 plan->pairs - first < CHUNK ? (int)(plan->pairs - first) : CHUNK);
  return STATUS_OK;
}

const Operation cpu_attention = {.prepare = decline};
const Operation cpu_rotary = {rotary};
