// Packing operands for the tensor cores; for float32, also measuring, judging and splitting them.
//
// A block, or packer, owns 16 whole lines. It splits them in two, in the hope that two parts will
// do, and takes their census as it goes; if the verdict is otherwise, a second kernel splits in
// three.
#include <algorithm>

#include "kernels/matmul/packed.cuh"

constexpr int MOST_THREADS = 512, RESIDENT_BLOCKS = 2;
constexpr int IN_FLIGHT = 2; // cells that a thread reads before it uses any

template <typename Stored> struct Packing {
  Operand<Stored> a, b;
  PackedOperands packed;
  int k;
};

#if HOPPER_CODE
namespace {

template <typename Stored> union Entries {
  Stored values[CELL_DEPTH];
  uint4 vectors[sizeof(Stored) / 2];
  uint32_t words[2 * sizeof(Stored)];
};

// The aligned vectors that hold a cell's entries, which begin `skip` bytes in.
template <typename Stored> union Surroundings {
  static constexpr int count = 2 * sizeof(Stored);
  uint4 vectors[count / 4 + 1];
  uint32_t words[count + 4];

  __device__ Entries<Stored> shifted(int skip) {
#pragma unroll
    for (int i = 0; i < count + 2; i++) words[i] = skip & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < count + 1; i++) words[i] = skip & 4 ? words[i + 1] : words[i];
    Entries<Stored> entries;
#pragma unroll
    for (int i = 0; i < count; i++)
      entries.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * (skip % 4 & -sizeof(Stored)));
    return entries;
  }
};

template <int Count>
__device__ void read_vectors(uint4 (&to)[Count], const void *from, bool exist) {
#pragma unroll
  for (int i = 0; i < Count; i++) to[i] = exist ? static_cast<const uint4 *>(from)[i] : uint4{};
}

// One thread's share of a line: every `stride`th cell.
template <typename Stored> struct Share {
  const Stored *source;
  int64_t step; // between the line's entries
  int k;        // 0 for a line past the operand's end
  bool aligned;
  int line; // within the packer
  int first, stride;
  int number; // of the line, among all the packed ones of its operand
  const Packed &packed;

  __device__ Share(const Packing<Stored> &job, int packer)
      : packed(packer < job.packed.a.packers() ? job.packed.a : job.packed.b) {
    bool is_a = packer < job.packed.a.packers();
    const Operand<Stored> &operand = is_a ? job.a : job.b;
    // A warp takes 4 cells of 8 lines, or 2 cells of 16, to read memory in long runs.
    int t = threadIdx.x;
    line = operand.along_k ? t / 4 % LINES_PER_PACKER : t % LINES_PER_PACKER;
    first = operand.along_k ? t % 4 + t / (4 * LINES_PER_PACKER) * 4 : t / LINES_PER_PACKER;
    stride = blockDim.x / LINES_PER_PACKER;
    number = (is_a ? packer : packer - job.packed.a.packers()) * LINES_PER_PACKER + line;
    int lines = packed.strips * packed.strip_lines, matrix = number / lines, index = number % lines;
    source = operand.data + matrix * operand.batch_stride +
             index * (operand.along_k ? operand.leading : 1);
    step = operand.along_k ? 1 : operand.leading;
    k = index < operand.lines ? job.k : 0;
    aligned = operand.aligned;
  }

  // Calls `use(cell, entries)` for each cell of the share, or only for those of its first read.
  template <typename Use> __device__ void for_each_cell(Use use, bool only_first = false) const {
    for (int cell = first; cell < (only_first ? first + 1 : packed.depth);
         cell += IN_FLIGHT * stride) {
      Entries<Stored> entries[IN_FLIGHT];
      read(cell, entries);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        if (cell + i * stride < packed.depth) use(cell + i * stride, entries[i]);
    }
  }

  template <int Parts> __device__ void write(int cell, int part, Cell value) const {
    Cell *strip = packed.strip_cells(number / packed.strip_lines, Parts);
    strip[(int64_t{cell} * Parts + part) * packed.strip_lines + number % packed.strip_lines] =
        value;
  }

private:
  // Each branch starts all its reads before it waits for any.
  __device__ void read(int cell, Entries<Stored> (&entries)[IN_FLIGHT]) const {
    int start = cell * CELL_DEPTH, gap = stride * CELL_DEPTH;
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

__device__ int magnitude_bits(float value) { return __float_as_int(value) & INT_MAX; }

// Multiplies by 2^exponent, which may itself be beyond a float.
struct Scale {
  float first, second;
  __device__ explicit Scale(int exponent)
      : first(power_of_two(exponent / 2)), second(power_of_two(exponent - exponent / 2)) {}
  __device__ float operator()(float value) const { return value * first * second; }
};

// Rounds two numbers to 16 bits, and leaves in them what remains.
template <typename Part> __device__ uint32_t take_part(float &x, float &y) {
  auto part = round_pair<Part>(x, y);
  x -= __low2float(part), y -= __high2float(part);
  return reinterpret_cast<uint32_t &>(part);
}

template <typename Recipe>
__device__ void write_parts(const Share<float> &share, int cell, float (&x)[CELL_DEPTH]) {
  using Part = typename Recipe::Part;
#pragma unroll
  for (int part = 0; part < Recipe::parts; part++)
    share.write<Recipe::parts>(cell, part,
                               {take_part<Part>(x[0], x[1]), take_part<Part>(x[2], x[3]),
                                take_part<Part>(x[4], x[5]), take_part<Part>(x[6], x[7])});
}

struct LineFacts {
  int peak_bits, yardstick_bits;
  unsigned below_least_bits;   // one less than the least non-zero magnitude; zero wraps past all
  uint32_t significands;       // the sum of those of its first entries
  int at_level[CENSUS_LEVELS]; // entries that first reach 2^-i of the yardstick
};

// What one thread has seen of its line. Counts take a byte each.
struct Tally {
  int peak_bits = 0, cells = 0;
  unsigned below_least_bits = UINT_MAX;
  uint32_t even_levels = 0, odd_levels = 0;

  __device__ void note_extremes(const float (&values)[CELL_DEPTH]) {
#pragma unroll
    for (float value : values) {
      peak_bits = max(peak_bits, magnitude_bits(value));
      below_least_bits = min(below_least_bits, magnitude_bits(value) - 1U);
    }
  }

  __device__ void count(const float (&scaled)[CELL_DEPTH], float scaled_yardstick,
                        LineFacts &facts) {
    uint32_t nibbles = 0;
#pragma unroll
    for (float value : scaled) {
      // Halving a float takes 2^23 from its bits. The shift gives 0 past the last level.
      uint32_t fall = __float_as_uint(scaled_yardstick) -
                      __float_as_uint(fminf(fabsf(value), scaled_yardstick));
      nibbles += __funnelshift_lc(0, 1, (fall + 0x7fffff) >> 23 << 2);
    }
    even_levels += nibbles & 0x0f0f0f0f, odd_levels += nibbles >> 4 & 0x0f0f0f0f;
    if (++cells == 255 / CELL_DEPTH) hand_in(facts);
  }

  __device__ void hand_in(LineFacts &facts) {
    atomicMax(&facts.peak_bits, peak_bits);
    atomicMin(&facts.below_least_bits, below_least_bits);
    if (cells > 0)
#pragma unroll
      for (int level = 0; level < CENSUS_LEVELS; level++)
        atomicAdd(&facts.at_level[level],
                  (level % 2 ? odd_levels : even_levels) >> level / 2 * 8 & 255);
    *this = {};
  }
};

__device__ int exponent_of(int bits) {
  return bits == 0 ? 0 : max(-149, min(ilogbf(__int_as_float(bits)), 127));
}

__device__ int census_field(const LineFacts &line, int field, int k) {
  if (line.peak_bits == 0) return Census::NO_LINES;
  switch (field) {
  case Census::BELOW_YARDSTICK: return k - line.at_level[0];
  case Census::YARDSTICK_OVER_PEAK:
    return __float_as_int(__int_as_float(line.yardstick_bits) / __int_as_float(line.peak_bits));
  case Census::MINUS_PEAK: return -line.peak_bits;
  case Census::MINUS_SPAN:
    return exponent_of(line.below_least_bits + 1) - exponent_of(line.yardstick_bits);
  case Census::ABSENT_KINDS:
    return Census::NO_LINES & ~(1 << __umulhi(line.significands * 0x9e3779b1U, 31));
  }
  int count = 0;
  for (int level = 0; level <= field; level++) count += line.at_level[level];
  return count;
}

// Every block reaches the same verdict, which is quicker than waiting for one to do so.
__device__ Method judge(const PackedOperands &packed, int k) {
  __shared__ Census merged[2];
  __shared__ Method method;
  if (threadIdx.x < 2 * Census::FIELDS)
    merged[threadIdx.x % 2].fields[threadIdx.x / 2] = Census::NO_LINES;
  __syncthreads();
  int field = threadIdx.x % Census::FIELDS, readers = blockDim.x / Census::FIELDS;
  int a_packers = packed.a.packers(), packers = a_packers + packed.b.packers();
  int of_a = Census::NO_LINES, of_b = Census::NO_LINES;
#pragma unroll 16
  for (int i = threadIdx.x / Census::FIELDS; i < packers; i += readers) {
    int value = packed.censuses[i].fields[field];
    of_a = i < a_packers ? Census::merge(field, of_a, value) : of_a;
    of_b = i < a_packers ? of_b : Census::merge(field, of_b, value);
  }
  auto merge_into = [&](int &all, int own) {
    field == Census::ABSENT_KINDS ? atomicAnd(&all, own) : atomicMin(&all, own);
  };
  merge_into(merged[0].fields[field], of_a);
  merge_into(merged[1].fields[field], of_b);
  __syncthreads();
  if (threadIdx.x == 0) method = choose_method(merged[0], merged[1], k);
  __syncthreads();
  return method;
}

} // namespace
#endif

static __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    align_operands(const __grid_constant__ Packing<uint16_t> job) {
#if HOPPER_CODE
  grid_dependency_wait();
  Share<uint16_t> share(job, blockIdx.x);
  share.for_each_cell(
      [&](int cell, Entries<uint16_t> &entries) { share.write<1>(cell, 0, entries.vectors[0]); });
#endif
}

static __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    split_in_two(const __grid_constant__ Packing<float> job) {
#if HOPPER_CODE
  grid_dependency_wait();
  __shared__ LineFacts lines[LINES_PER_PACKER];
  if (threadIdx.x < LINES_PER_PACKER) lines[threadIdx.x] = {0, 0, UINT_MAX};
  __syncthreads();
  Share<float> share(job, blockIdx.x);
  LineFacts &facts = lines[share.line];

  // The largest of a line's first entries is nearly always a fair yardstick, and saves reading the
  // line twice. Where it is not, the work is done again with the true peak.
  Tally tally;
  uint32_t significands = 0;
  share.for_each_cell(
      [&](int, Entries<float> &entries) {
        tally.note_extremes(entries.values);
#pragma unroll
        for (uint32_t word : entries.words) significands += word & 0x7fffff;
      },
      true);
  atomicAdd(&facts.significands, significands);
  tally.hand_in(facts);
  __syncthreads();
  float yardstick = 0;
  do {
    yardstick = __int_as_float(facts.peak_bits);
    int exponent = exponent_of(facts.peak_bits);
    if (share.first == 0) {
      share.packed.exponents[share.number] = exponent;
      facts.yardstick_bits = facts.peak_bits;
      for (int &count : facts.at_level) count = 0;
    }
    __syncthreads();
    Scale scale(TwoParts::scaled_exponent - exponent);
    share.for_each_cell([&](int cell, Entries<float> &entries) {
      tally.note_extremes(entries.values);
#pragma unroll
      for (float &value : entries.values) value = scale(value);
      tally.count(entries.values, scale(yardstick), facts);
      write_parts<TwoParts>(share, cell, entries.values);
    });
    tally.hand_in(facts);
    __syncthreads();
  } while (__syncthreads_or(__int_as_float(facts.peak_bits) > 3 * yardstick));

  // Half a warp merges each field.
  for (int i = threadIdx.x; i < Census::FIELDS * LINES_PER_PACKER; i += blockDim.x) {
    int field = i / LINES_PER_PACKER, lanes = 0xffffU << (i & 16);
    int value = census_field(lines[i % LINES_PER_PACKER], field, job.k);
    value = field == Census::ABSENT_KINDS ? static_cast<int>(__reduce_and_sync(lanes, value))
                                          : __reduce_min_sync(lanes, value);
    if (i % LINES_PER_PACKER == 0) job.packed.censuses[blockIdx.x].fields[field] = value;
  }
#endif
}

static __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    split_in_three(const __grid_constant__ Packing<float> job) {
#if HOPPER_CODE
  grid_dependency_wait();
  Method method = judge(job.packed, job.k);
  if (blockIdx.x == 0 && threadIdx.x == 0) *job.packed.verdict = {method, method == MULTIPLY_ADDS};
  if (method != THREE_BFLOAT16_PARTS) return;
  int packers = job.packed.a.packers() + job.packed.b.packers();
  for (int packer = blockIdx.x; packer < packers; packer += gridDim.x) {
    Share<float> share(job, packer);
    Scale scale(ThreeParts::scaled_exponent - share.packed.exponents[share.number]);
    share.for_each_cell([&](int cell, Entries<float> &entries) {
#pragma unroll
      for (float &value : entries.values) value = scale(value);
      write_parts<ThreeParts>(share, cell, entries.values);
    });
  }
#endif
}

template <typename Stored>
static Packing<Stored> packing(const MatmulPlan &plan, const PackedOperands &packed) {
  return {rows_of_a<Stored>(plan), columns_of_b<Stored>(plan), packed, static_cast<int>(plan.k)};
}

cudaError_t pack_operands(const MatmulPlan &plan, const PackedOperands &packed,
                          const MatmulQueue &queue) {
  unsigned packers = packed.a.packers() + packed.b.packers();
  // Short lines get small blocks, and so more of them at once.
  unsigned threads = std::min<int64_t>(MOST_THREADS, 64 * ceil_div(packed.a.depth, 4 * IN_FLIGHT));
  if (plan.dtype != DTYPE_FLOAT32)
    return launch_dependent(align_operands, {packers, threads}, queue.stream,
                            packing<uint16_t>(plan, packed));

  Packing<float> job = packing<float>(plan, packed);
  TRY_CUDA(launch_dependent(split_in_two, {packers, threads}, queue.stream, job));
  unsigned resident = queue.multiprocessors * RESIDENT_BLOCKS;
  return launch_dependent(split_in_three, {std::min(packers, resident), MOST_THREADS}, queue.stream,
                          job);
}
