// Stream compaction by a mask, a warp for each span. A ballot counts the marks before each lane's.
#include "kernels/common/element.cuh"
#include "kernels/common/fault.cuh"
#include "kernels/common/walk.cuh"
#include "kernels/index/launchers.h"

namespace {

constexpr int ROUNDS = MASK_SPAN / WARP;

struct Span {
  int64_t number, first; // this lane's first element
  int lane;

  __device__ Span() : number(walk_item() / WARP), lane(threadIdx.x % WARP) {
    first = number * MASK_SPAN + lane;
  }

  // A bit for each of this lane's elements.
  __device__ unsigned marks(const MaskPlan &plan) const {
    unsigned bits = 0;
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
      int64_t at = first + round * WARP;
      bits |= unsigned{at < plan.count && __ldg(plan.mask + at)} << round;
    }
    return bits;
  }
};

__global__ void __launch_bounds__(WALK_THREADS) count_marks(const MaskPlan plan) {
  Span span;
  int marks = __popc(span.marks(plan));
  for (int distance = WARP / 2; distance > 0; distance /= 2)
    marks += __shfl_down_sync(ALL_LANES, marks, distance);
  if (span.lane == 0 && span.first < plan.count) plan.totals[span.number] = marks;
}

// Calls `move(at, nth)` for each mark: its place in the mask, and among the marks.
template <typename Move> __device__ void each_mark(const MaskPlan &plan, Move move) {
  Span span;
  unsigned marks = span.marks(plan), lower_lanes = (1U << span.lane) - 1;
  if (!__any_sync(ALL_LANES, marks)) return;
  int64_t before = span.number > 0 ? plan.totals[span.number - 1] : 0;
#pragma unroll 8
  for (int round = 0; round < ROUNDS; round++) {
    bool marked = marks >> round & 1;
    unsigned votes = __ballot_sync(ALL_LANES, marked);
    if (marked) move(span.first + round * WARP, before + __popc(votes & lower_lanes));
    before += __popc(votes);
  }
}

template <typename Bits>
__global__ void __launch_bounds__(WALK_THREADS)
    move_marked(const MaskPlan plan, const __grid_constant__ Indexer<1> indexer, Fault *fault) {
  int64_t total = plan.totals[(plan.count - 1) / MASK_SPAN];
  if (!marks_fit(&plan, total)) {
    if (walk_item() == 0) raise_fault(fault, FAULT_MARKS, total, plan.packed_count);
    return;
  }
  auto *elements = static_cast<Bits *>(plan.elements), *packed = static_cast<Bits *>(plan.packed);
  auto element = [&](int64_t at) {
    int64_t offset[1];
    indexer.locate(at, offset);
    return elements + offset[0];
  };
  if (plan.op == MASK_SELECT)
    each_mark(plan, [&](int64_t at, int64_t nth) { packed[nth] = __ldg(element(at)); });
  else
    each_mark(plan, [&](int64_t at, int64_t nth) { *element(at) = __ldg(packed + nth); });
}

// Counts the runs that end in each span, or writes them out.
template <typename Bits, bool Writes>
__global__ void __launch_bounds__(WALK_THREADS) visit_runs(const __grid_constant__ MaskPlan plan) {
  constexpr int DEPTH = 8;
  const Span span;
  const int64_t begin = span.number * MASK_SPAN;
  if (begin >= plan.count) return;
  const KeyFormat &format = plan.sorted.format;
  const Bits *elements = static_cast<const Bits *>(plan.sorted.elements) + begin;
  const int last = static_cast<int>(min(plan.count - 1 - begin, int64_t{MASK_SPAN}));
  const int64_t before = Writes && span.number > 0 ? plan.totals[span.number - 1] : 0;
  if (Writes && plan.totals[span.number] == before) return;
  // Where the run before ended, counting from the span's first element.
  int64_t ended =
      Writes ? start_of_run(&plan.sorted, 0, begin, sort_key(&format, *elements)) - begin - 1 : 0;
  int runs = 0;
#pragma unroll 1
  for (int first = 0; first < MASK_SPAN; first += DEPTH * WARP) {
    Bits own[DEPTH], next[DEPTH];
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      own[n] = __ldg(elements + min(first + n * WARP + span.lane, last));
      next[n] = __ldg(elements + min(first + n * WARP + span.lane + 1, last));
    }
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      const int round = first + n * WARP, at = round + span.lane;
      Bits element = CANONICAL(Bits, &format, own[n]);
      bool ends = element != CANONICAL(Bits, &format, next[n]) || at == last;
      unsigned votes = __ballot_sync(ALL_LANES, ends), lower = votes & ((1U << span.lane) - 1);
      if (Writes && ends) {
        int64_t nth = before + runs + __popc(lower);
        static_cast<Bits *>(plan.packed)[nth] = element;
        plan.lengths[nth] = at - (lower ? round + WARP - 1 - __clz(lower) : ended);
      }
      runs += __popc(votes);
      if (votes) ended = round + WARP - 1 - __clz(votes);
    }
  }
  if (!Writes && span.lane == 0) plan.totals[span.number] = runs;
}

struct Sizes {
  Divisor of[MAX_RANK];
};

__global__ void __launch_bounds__(WALK_THREADS)
    locate_marked(const MaskPlan plan, const __grid_constant__ Sizes sizes) {
  each_mark(plan, [&](int64_t at, int64_t nth) {
    int64_t *row = static_cast<int64_t *>(plan.packed) + nth * plan.rank;
#pragma unroll 1
    for (int d = plan.rank - 1; d > 0; d--) {
      int64_t outer = sizes.of[d].divide(at);
      row[d] = at - outer * sizes.of[d].value + 1;
      at = outer;
    }
    row[0] = at + 1;
  });
}

Walk walk_of_elements(const MaskPlan &plan) {
  Walk walk = {1, plan.count, {1}};
  for (int d = 0; d < plan.rank; d++) {
    if (plan.size[d] == 1) continue;
    int at = walk.rank - 1;
    if (walk.size[at] > 1 && walk.stride[0][at] != plan.size[d] * plan.stride[d])
      walk.size[at = walk.rank++] = 1;
    walk.size[at] *= plan.size[d];
    walk.stride[0][at] = plan.stride[d];
  }
  return walk;
}

} // namespace

cudaError_t launch_mask(const MaskPlan *plan, Fault *fault, cudaStream_t stream) {
  Grid grid = walk_grid(plan->count, ROUNDS);
  if (!plan->mask)
    return with_bits(plan->sorted.element_size, [&](auto tag) {
      using Bits = typename decltype(tag)::Type;
      return launch(plan->op == MASK_COUNT ? visit_runs<Bits, false> : visit_runs<Bits, true>, grid,
                    stream, *plan);
    });
  if (plan->op == MASK_COUNT) return launch(count_marks, grid, stream, *plan);
  if (plan->op == MASK_LOCATE) {
    Sizes sizes;
    for (int d = 0; d < plan->rank; d++) sizes.of[d] = Divisor(plan->size[d]);
    return launch(locate_marked, grid, stream, *plan, sizes);
  }
  return with_bits(dtype_size(plan->dtype), [&](auto tag) {
    return launch(move_marked<typename decltype(tag)::Type>, grid, stream, *plan,
                  Indexer<1>(walk_of_elements(*plan)), fault);
  });
}
