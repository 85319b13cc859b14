// Packing operands for the tensor cores. float32 is scaled and split in two on the way, and a
// second kernel surveys what the chunks of each line lost.
//
// A block packs one chunk of 16 lines, which it holds in registers, so the operands are read once.
#include "kernels/matmul/sm90_epilogue.cuh"
#include "kernels/matmul/sm90_packed.cuh"
#include "kernels/matmul/surroundings.cuh"

constexpr int LINES = 16, MEMBERS = 16, THREADS = LINES * MEMBERS; // MEMBERS threads share a line
constexpr int SURVEYORS = 8;                                       // threads for each line

// An operand is cut into squares of a chunk each way. Where it is packed both ways, the blocks for
// one square run together, and so the second reads it from L2.
constexpr int SQUARE_GROUPS = CHUNK / LINES;

template <typename Stored> struct Packing {
  struct Job {
    Operand<Stored> operand;
    Packed packed;
    int k;
    __host__ __device__ unsigned groups() const {
      return packed.strips * (packed.strip_lines / LINES);
    }
  };
  Job jobs[2][2]; // for a and b: as they are, and turned if that has cells
  unsigned blocks[2];
  Tallies *tallies;
  int zeroed_words;
};

// Which chunk of which 16 lines a block packs.
template <typename Stored> struct Assignment {
  const typename Packing<Stored>::Job *job;
  unsigned matrix, group, chunk;

  __device__ explicit Assignment(const Packing<Stored> &all) {
    int side = blockIdx.x >= all.blocks[0];
    unsigned rest = blockIdx.x - side * all.blocks[0];
    auto take = [&](unsigned count) {
      unsigned taken = rest % count;
      rest /= count;
      return taken;
    };
    job = all.jobs[side];
    if (!job[1].packed.cells) {
      group = take(job->groups()), matrix = take(job->packed.matrices), chunk = rest;
      return;
    }
    unsigned within = take(SQUARE_GROUPS), turned = take(2);
    unsigned down = take(job[1].packed.chunks), across = take(job[0].packed.chunks);
    job += turned, matrix = rest;
    group = (turned ? across : down) * SQUARE_GROUPS + within, chunk = turned ? down : across;
  }
};

struct Survey {
  Packed packed[2];
  Tallies *tallies;
};

#if SM90_CODE
namespace {

constexpr int HELD = CHUNK / CELL_DEPTH / MEMBERS; // cells that a thread holds
constexpr int IN_FLIGHT = 2;                       // and reads at once

// One thread's share of a line's chunk: every MEMBERSth cell.
template <typename Stored> struct Share {
  const Packed &packed;
  int line, member; // within the block
  int strip, strip_line, chunk;
  Entries<Stored> held[HELD];

  __device__ explicit Share(const Assignment<Stored> &own)
      : packed(own.job->packed), chunk(own.chunk) {
    const Operand<Stored> &operand = own.job->operand;
    // A warp takes 4 cells of 8 lines, or 2 cells of 16, to read memory in long runs.
    int t = threadIdx.x;
    line = operand.along_k ? t / 4 % LINES : t % LINES;
    member = operand.along_k ? t % 4 + t / (4 * LINES) * 4 : t / LINES;
    unsigned index = own.group * LINES + line, strip_lines = packed.strip_lines;
    strip = own.matrix * packed.strips + index / strip_lines, strip_line = index % strip_lines;
    source = operand.at(own.matrix, index, 0);
    step = operand.k_stride();
    k = index < operand.lines ? own.job->k : 0;
    aligned = operand.aligned;
#pragma unroll
    for (int i = 0; i < HELD; i += IN_FLIGHT) read(cell_at(i), held + i);
  }

  __device__ void write(int i, int part, Cell value) const {
    int cell = cell_at(i);
    if (cell / STAGE_CELLS < packed.stages)
      packed.stage_cells(
          strip,
          cell / STAGE_CELLS)[(part * STAGE_CELLS + cell % STAGE_CELLS) * packed.strip_lines +
                              strip_line] = value;
  }

private:
  const Stored *source;
  int64_t step; // between the line's entries
  int k;        // 0 for a line past the operand's end
  bool aligned;

  __device__ int cell_at(int i) const { return (chunk * HELD + i) * MEMBERS + member; }

  // Each branch starts all its reads before it waits for any.
  __device__ void read(int cell, Entries<Stored> *entries) const {
    int start = cell * CELL_DEPTH, gap = MEMBERS * CELL_DEPTH;
    int skip = reinterpret_cast<uintptr_t>(source) % 16;
    // Vectors must not reach past either end of the line.
    bool by_vectors = step == 1 && (aligned || start > 0);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      int left = k - start - i * gap;
      by_vectors &= left <= 0 || left >= (aligned ? 1 : 2) * CELL_DEPTH;
    }
    const Stored *next = source + start * step;
    if (by_vectors && aligned) {
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        read_vectors(entries[i].vectors, next + i * gap, start + i * gap < k);
    } else if (by_vectors) {
      Surroundings<Stored> around[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        read_vectors(around[i].vectors, next + i * gap - skip / sizeof(Stored),
                     start + i * gap < k);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) entries[i] = around[i].shifted(skip);
    } else {
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++, next += (gap - CELL_DEPTH) * step)
#pragma unroll
        for (int j = 0; j < CELL_DEPTH; j++, next += step)
          entries[i].values[j] = j < k - start - i * gap ? *next : 0;
    }
  }
};

__device__ float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }

// What a thread has seen of its chunk.
struct Seen {
  float squares;
  uint32_t nonzero, sound, traits;
};

} // namespace
#endif

static __global__ void __launch_bounds__(THREADS)
    align_chunks(const __grid_constant__ Packing<uint16_t> job) {
#if SM90_CODE
  grid_dependency_wait();
  Share<uint16_t> share{Assignment<uint16_t>(job)};
#pragma unroll
  for (int i = 0; i < HELD; i++) share.write(i, 0, share.held[i].vectors[0]);
#endif
}

static __global__ void __launch_bounds__(THREADS, 4)
    split_chunks(const __grid_constant__ Packing<float> job) {
#if SM90_CODE
  __shared__ float peaks[MEMBERS][LINES];
  __shared__ Seen seen[MEMBERS][LINES];
  grid_dependency_wait();
  for (int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x; i < job.zeroed_words;
       i += int64_t{gridDim.x} * THREADS)
    reinterpret_cast<uint32_t *>(job.tallies)[i] = 0;
  if (blockIdx.x >= job.blocks[0] + job.blocks[1]) return;
  Assignment<float> own(job);
  if (own.group >= own.job->groups()) return;
  Share<float> share(own);

  float peak = 0;
#pragma unroll
  for (const auto &cell : share.held)
#pragma unroll
    for (float value : cell.values) peak = fmaxf(peak, fabsf(value));
  peaks[share.member][share.line] = peak;
  __syncthreads();
#pragma unroll
  for (const auto &other : peaks) peak = fmaxf(peak, other[share.line]);
  int exponent = max((__float_as_int(peak) >> 23) - 127 - PEAK_EXPONENT, -126);
  float scale = power_of_two(-exponent);

  float squares = 0, nonzero = 0, sound = 0;
  uint32_t significands = 0, seconds = 0;
#pragma unroll
  for (int i = 0; i < HELD; i++) {
    float(&x)[CELL_DEPTH] = share.held[i].values;
#pragma unroll
    for (float &value : x) {
      nonzero += value != 0 ? 1.0F : 0.0F;
      significands |= __float_as_uint(value);
      value *= scale;
      sound += fabsf(value) >= LEAST_SOUND ? 1.0F : 0.0F;
      squares = fmaf(value, value, squares);
    }
#pragma unroll
    for (int part = 0; part < 2; part++) {
      Cell cell = {take_part<half>(x[0], x[1]), take_part<half>(x[2], x[3]),
                   take_part<half>(x[4], x[5]), take_part<half>(x[6], x[7])};
      share.write(i, part, cell);
      if (part == 1) seconds |= cell.x | cell.y | cell.z | cell.w;
    }
  }
  seen[share.member][share.line] = {
      squares, static_cast<uint32_t>(nonzero), static_cast<uint32_t>(sound),
      (seconds & 0x7fff7fff ? HAS_SECOND_PART : 0U) | (significands & 0x7fffff ? NOT_ONE_HOT : 0U)};
  __syncthreads();

  if (share.member > 0) return;
  Seen all = {};
#pragma unroll
  for (const auto &member : seen) {
    Seen part = member[share.line];
    all = {all.squares + part.squares, all.nonzero + part.nonzero, all.sound + part.sound,
           all.traits | part.traits};
  }
  share.packed.chunk_facts[share.packed.chunk_start(share.strip, share.chunk) + share.strip_line] =
      {exponent, sqrtf(all.squares), static_cast<uint16_t>(all.nonzero),
       static_cast<uint16_t>(all.nonzero - all.sound), all.traits};
#endif
}

// A block surveys a strip. It brings each line's chunks to one scale, and adds to the census.
static __global__ void __launch_bounds__(MATMUL_TILE *SURVEYORS)
    survey_lines(const __grid_constant__ Survey job) {
#if SM90_CODE
  // A chunk this far below its line's largest is dropped, and counts as lost.
  constexpr int LEAST_EXPONENT = -40;
  // For the roundings here, and for the tensor cores' view of subnormal parts.
  constexpr float MARGIN = 1.0625F;
  grid_dependency_wait();
  int side = static_cast<int>(blockIdx.x) >= job.packed[0].all_strips();
  const Packed &packed = job.packed[side];
  int strip = blockIdx.x - side * job.packed[0].all_strips(), line = threadIdx.x / SURVEYORS,
      first = threadIdx.x % SURVEYORS;
  auto over_line = [](auto value, auto merge) {
    for (int distance = 1; distance < SURVEYORS; distance *= 2)
      value = merge(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
  };
  auto larger = [](auto x, auto y) { return max(x, y); };
  auto sum = [](auto x, auto y) { return x + y; };

  int exponent = -126;
#pragma unroll 4
  for (int chunk = first; chunk < packed.chunks; chunk += SURVEYORS)
    exponent = max(exponent, packed.chunk_facts[packed.chunk_start(strip, chunk) + line].exponent);
  exponent = (over_line(exponent, larger) + 1) & ~1;

  float norm = 0, loss = 0;
  uint32_t nonzero = 0, lossy = 0, traits = 0;
#pragma unroll 4
  for (int chunk = first; chunk < packed.chunks; chunk += SURVEYORS) {
    int64_t place = packed.chunk_start(strip, chunk) + line;
    ChunkFacts facts = packed.chunk_facts[place];
    bool is_dropped = facts.exponent - exponent < LEAST_EXPONENT;
    float scale = power_of_two(max(facts.exponent - exponent, LEAST_EXPONENT));
    packed.scales[place] = is_dropped ? 0 : scale;
    norm = fmaxf(norm, facts.norm * scale);
    loss += !isfinite(facts.norm)
                ? NAN
                : scale * (is_dropped ? facts.norm : LOSSY_ERROR * sqrtf(facts.lossy));
    nonzero += facts.nonzero, lossy += is_dropped ? facts.nonzero : facts.lossy,
        traits |= facts.traits;
  }
  norm = over_line(norm, larger), loss = over_line(loss, sum);
  nonzero = over_line(nonzero, sum), lossy = over_line(lossy, sum);
  if (first == 0)
    packed.line_facts[int64_t{strip} * MATMUL_TILE + line] = {norm, 0x1p20F * MARGIN * loss,
                                                              power_of_two(exponent / 2)};

  traits = __reduce_or_sync(ALL_LANES, nonzero > 1 ? traits | NOT_ONE_HOT : traits);
  auto over_warp = [&](uint32_t count) {
    return __reduce_add_sync(ALL_LANES, first == 0 ? count : 0);
  };
  Census own = {over_warp(nonzero > 0), over_warp(nonzero), over_warp(lossy), traits};
  __shared__ Census of_warps[MATMUL_TILE * SURVEYORS / WARP];
  if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = own;
  __syncthreads();
  if (threadIdx.x >= WARP) return;
  own = of_warps[threadIdx.x];
  for (int distance = 1; distance < WARP; distance *= 2) {
    auto other = [&](auto value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
    own = {own.lines + other(own.lines), own.nonzero + other(own.nonzero),
           own.lossy + other(own.lossy), own.traits | other(own.traits)};
  }
  if (threadIdx.x > 0) return;
  if (own.lines > 0 && !(own.traits & NOT_ONE_HOT)) own.traits |= HAS_ONE_HOT_STRIP;
  Census &census = job.tallies->censuses[side];
  atomicAdd(&census.lines, own.lines), atomicAdd(&census.nonzero, own.nonzero);
  atomicAdd(&census.lossy, own.lossy), atomicOr(&census.traits, own.traits);
#endif
}

template <typename Stored>
static Packing<Stored> packing(const MatmulPlan &plan, const PackedOperands &packed) {
  Packing<Stored> all = {};
  int k = plan.k;
  all.jobs[0][0] = {rows_of_a<Stored>(plan), packed.a, k};
  all.jobs[1][0] = {columns_of_b<Stored>(plan), packed.b, k};
  for (int side = 0; side < (packed.b.cells == packed.a.cells ? 1 : 2); side++) {
    const MatmulPacking &shared = plan.packings[side];
    auto &[own, turned] = all.jobs[side];
    if (shared.is_filled) continue;
    all.blocks[side] = own.packed.matrices * own.packed.chunks * own.groups();
    if (!shared.turned) continue;
    turned = {own.operand, shared_packing(shared.turned, turned_lines(matmul_lines(&plan, side))),
              static_cast<int>(own.operand.lines)};
    turned.operand.lines = k, turned.operand.along_k = !own.operand.along_k;
    all.blocks[side] =
        own.packed.matrices * own.packed.chunks * turned.packed.chunks * 2 * SQUARE_GROUPS;
  }
  return all;
}

cudaError_t pack_aligned(const MatmulPlan &plan, const PackedOperands &packed,
                         const MatmulQueue &queue) {
  Packing<uint16_t> job = packing<uint16_t>(plan, packed);
  return launch_dependent(align_chunks, {job.blocks[0] + job.blocks[1], THREADS}, queue.stream,
                          job);
}

cudaError_t pack_split(const MatmulPlan &plan, const PackedOperands &packed, Tallies *tallies,
                       int words, const MatmulQueue &queue) {
  Packing<float> job = packing<float>(plan, packed);
  job.tallies = tallies, job.zeroed_words = words;
  unsigned blocks = std::max<unsigned>(job.blocks[0] + job.blocks[1], ceil_div(words, THREADS));
  TRY_CUDA(launch_dependent(split_chunks, {blocks, THREADS}, queue.stream, job));
  unsigned strips =
      packed.a.all_strips() + (packed.b.cells == packed.a.cells ? 0 : packed.b.all_strips());
  return launch_dependent(survey_lines, {strips, MATMUL_TILE * SURVEYORS}, queue.stream,
                          {{packed.a, packed.b}, tallies});
}
