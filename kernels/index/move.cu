// Gathering, filling and scattering. Of the threads whose indices are equal, the last alone writes.
#include "kernels/common/strided.cuh"
#include "kernels/index/indexing.cuh"

namespace {

constexpr int WIDEST = sizeof(uint4);

template <typename Unit, bool Scatters> constexpr int EACH = sizeof(Unit) >= 8 || Scatters ? 4 : 8;

// The walk's strides leave out the steps that depend on an index.
template <typename Unit> struct Move {
  Unit *target;
  const Unit *source; // NULL to fill
  Unit value;         // for a gather 0, which is what a bad index gives
  Indices indices;
  int64_t first_index, target_step, source_step;
  // To scatter:
  const int64_t *origin;
  int64_t index_step, last_position;
  bool claimed;
};

// A scatter's indices have been sorted.
template <typename Unit, bool Scatters>
__global__ void __launch_bounds__(WALK_THREADS)
    move(const __grid_constant__ Move<Unit> job,
         const __grid_constant__ Strided<MAX_OPERANDS> walk) {
  constexpr int each = EACH<Unit, Scatters>;
  Share<each, MAX_OPERANDS> share(walk);
  uint32_t offsets[each];
  int64_t index[each], from[each];
  bool writes[each];
  share.locate(AT_INDEX, offsets);
  grid_dependency_wait();
#pragma unroll
  for (int n = 0; n < each; n++) from[n] = index[n] = job.indices[job.first_index + offsets[n]];
  if constexpr (Scatters) {
    uint32_t positions[each];
    share.locate(AT_POSITION, positions);
#pragma unroll
    for (int n = 0; n < each; n++) {
      int64_t at = job.first_index + offsets[n];
      bool ends_line = positions[n] == job.last_position;
      from[n] = job.origin[at];
      writes[n] = (job.indices[ends_line ? at : at + job.index_step] != index[n]) | ends_line;
    }
  }

  bool gathers = !Scatters && job.source;
  Unit units[each];
  share.locate(AT_SOURCE, offsets);
#pragma unroll
  for (int n = 0; n < each; n++) {
    bool allowed = job.indices.allow(index[n]);
    writes[n] =
        n < share.count && (Scatters ? allowed && writes[n] : allowed || (gathers && !job.claimed));
    units[n] = job.value;
    if (Scatters ? writes[n] : allowed && gathers)
      units[n] = job.source[offsets[n] + (from[n] - 1) * job.source_step];
  }
  share.locate(AT_TARGET, offsets);
  int64_t doubtful = index[0];
#pragma unroll
  for (int n = 0; n < each; n++) {
    if (writes[n])
      job.target[offsets[n] + (gathers ? 0 : (index[n] - 1) * job.target_step)] = units[n];
    if (job.indices.allow(doubtful)) doubtful = index[n];
  }
  if (!job.claimed) job.indices.check(doubtful);
}

// Each thread looks through the rest of its short line.
template <typename Unit>
__global__ void __launch_bounds__(WALK_THREADS)
    scatter_searching(const __grid_constant__ Indexing job) {
  grid_dependency_wait();
  if (walk_item() >= job.count) return;
  Line line(job, walk_item());
  if (job.indices.check(line.index) && !line.repeats_in(line.position + 1, job.length))
    line.target<Unit>(line.index - 1) = line.source<Unit>(line.position);
}

constexpr int STRIP_BYTES = 2048, NARROWEST_ROW = WARP;
template <typename Unit>
constexpr int COLUMNS_EACH = std::min<int>(STRIP_BYTES / WARP / sizeof(Unit), 16);

// A warp takes one strip of a row whose elements share an index. The walk has an item for each row.
template <typename Unit>
__global__ void __launch_bounds__(WALK_THREADS)
    scatter_rows(const __grid_constant__ Indexing job, Divisor strips, int64_t width,
                 int64_t target_stride, int64_t source_stride) {
  constexpr int columns = COLUMNS_EACH<Unit>;
  grid_dependency_wait();
  int64_t warp = walk_item() / WARP, row = strips.divide(warp);
  if (row >= job.count) return;
  Line line(job, row);
  const Unit *source = &line.source<Unit>(line.origin(line.position));
  unsigned repeats = line.repeats_from(line.position + 1);
#pragma unroll 4
  for (int64_t later = line.position + 1 + WARP; !job.origin && later < job.length; later += WARP)
    repeats |= line.repeats_from(later);
  if (!job.indices.check(line.index) || repeats) return;
  int64_t first = (warp - row * strips.value) * columns * WARP + own_lane();
  int left = static_cast<int>(min(width - first, int64_t{columns * WARP}));
  Unit *target = &line.target<Unit>(line.index - 1) + first * target_stride, units[columns];
  source += first * source_stride;
#pragma unroll
  for (int n = 0; n < columns; n++)
    if (n * WARP < left) units[n] = source[n * WARP * source_stride];
#pragma unroll
  for (int n = 0; n < columns; n++)
    if (n * WARP < left) target[n * WARP * target_stride] = units[n];
}

// Makes the plan count in units of `lanes` elements, if each such unit shares one index.
bool widen(IndexPlan &plan, int lanes) {
  Walk &walk = plan.walk;
  int last = walk.rank - 1, operands = plan.op == INDEX_FILL ? 1 : 2;
  if (!rows_share_an_index(walk) || walk.size[last] % lanes != 0) return false;
  for (int i = 0; i < operands; i++)
    if (!moves_in_packs(walk, i, dtype_size(plan.dtype), lanes) || plan.step[i] % lanes != 0)
      return false;
  walk.size[last] /= lanes;
  walk.count /= lanes;
  for (int i = 0; i < operands; i++) {
    plan.step[i] /= lanes;
    for (int d = 0; d < last; d++) walk.stride[i][d] /= lanes;
  }
  return true;
}

template <typename Unit>
cudaError_t launch_units(IndexPlan &plan, Fault *fault, cudaStream_t stream) {
  Walk &walk = plan.walk;
  bool scatters = plan.op == INDEX_SCATTER;
  if (int last = walk.rank - 1;
      scatters && rows_share_an_index(walk) && walk.size[last] >= NARROWEST_ROW) {
    Walk starts = without_dimension(walk, last);
    int64_t strips = ceil_div(walk.size[last], COLUMNS_EACH<Unit> * WARP);
    return launch_dependent(scatter_rows<Unit>, walk_grid(starts.count * strips * WARP), stream,
                            {plan, starts, fault}, Divisor(strips), walk.size[last],
                            walk.stride[AT_TARGET][last], walk.stride[AT_SOURCE][last]);
  }
  if (scatters && !plan.origin)
    return launch_dependent(scatter_searching<Unit>, walk_grid(walk.count), stream,
                            {plan, walk, fault});
  if (int d = indexed_dimension(walk); d >= 0) {
    walk.stride[AT_SOURCE][d] = 0;
    if (plan.op != INDEX_GATHER) walk.stride[AT_TARGET][d] = 0;
  }
  Unit value;
  for (size_t at = 0; at < sizeof value; at += dtype_size(plan.dtype))
    memcpy(reinterpret_cast<char *>(&value) + at, &plan.value, dtype_size(plan.dtype));
  int each = scatters ? EACH<Unit, true> : EACH<Unit, false>;
  return in_pieces(walk, [&](const Walk &piece, const Origin &origin) {
    Move<Unit> job = {static_cast<Unit *>(walk.data[AT_TARGET]) + origin.offset[AT_TARGET],
                      static_cast<const Unit *>(walk.data[AT_SOURCE]) + origin.offset[AT_SOURCE],
                      value,
                      {plan, fault},
                      origin.offset[AT_INDEX],
                      plan.step[AT_TARGET],
                      plan.step[AT_SOURCE],
                      plan.origin,
                      plan.step[AT_INDEX],
                      plan.length - 1 - origin.offset[AT_POSITION],
                      plan.claimed};
    return launch_dependent(scatters ? move<Unit, true> : move<Unit, false>,
                            walk_grid(piece.count, each), stream, job,
                            Strided<MAX_OPERANDS>(piece));
  });
}

} // namespace

cudaError_t launch_move(const IndexPlan &given, Fault *fault, cudaStream_t stream) {
  IndexPlan plan = given;
  size_t element_size = dtype_size(plan.dtype), unit_size = WIDEST;
  while (unit_size > element_size && !widen(plan, unit_size / element_size)) unit_size /= 2;
  auto launch = [&](auto tag) {
    return launch_units<typename decltype(tag)::Type>(plan, fault, stream);
  };
  return unit_size == WIDEST ? launch(Tag<uint4>{}) : with_bits(unit_size, launch);
}
