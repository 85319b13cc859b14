// The implicit GEMM, as six tensor-core products of three bfloat16 parts, like matmul's `wide`.
//
// One launch splits b. In the next, which is persistent, one warpgroup gathers patches and two
// consumers each split 64 rows of them into registers. A third adds up split tiles.
#include "kernels/convolution/patches.cuh"
#include "kernels/matmul/long_sum.cuh"
#include "kernels/matmul/sm90_pipeline.cuh"
#include "kernels/matmul/sm90_wide_stage.cuh"

static_assert(DEPTH == IMPLICIT_DEPTH);

namespace {

constexpr int HELPING_THREADS = 256;

// A narrow tile's products take less time than one warpgroup needs to gather for them.
template <int Columns> constexpr int PRODUCERS = Columns <= 64 ? 2 : 1;
template <int Columns> constexpr int THREADS = (2 + PRODUCERS<Columns>)*WARPGROUP;

struct Piece {
  int row, column, first_stage, stages;
  int partial; // which of the partial sums it makes, or -1 for a whole tile
};

struct Job {
  PatchMatrix a;
  Nested b, c;
  bool sums_pixels, stores_pairs;
  const float *bias;
  ImplicitTiling tiling;
  Cell *parts;     // of b: tiles across × stages × PARTS × CELLS × columns
  float *partials; // splits × split tiles × columns × IMPLICIT_ROWS

  __host__ __device__ int split_tiles() const { return tiling.tiles - tiling.whole_tiles; }
  __host__ __device__ int pieces() const {
    return tiling.whole_tiles + split_tiles() * tiling.splits;
  }

  // Blocks that run together share their patches.
  __device__ Piece piece(int number) const {
    int partial = max(number - tiling.whole_tiles, -1), first = 0, stages = tiling.stages;
    if (partial >= 0) {
      number = tiling.whole_tiles + partial % split_tiles();
      first = partial / split_tiles() * tiling.split_stages;
      stages = min(tiling.split_stages, stages - first);
    }
    return {number / tiling.across * IMPLICIT_ROWS, number % tiling.across * tiling.columns, first,
            stages, partial};
  }
};

template <int Columns> struct Stage {
  Cell b[PARTS][CELLS][Columns];
  PatchTile a;
};

// What is left of the 256 KiB is L1, which the gathering needs.
template <int Columns> constexpr int STAGES = (194 << 10) / sizeof(Stage<Columns>);
template <int Columns> constexpr int SHARED_BYTES = STAGES<Columns> *(sizeof(Stage<Columns>) + 16);

#if SM90_CODE
__device__ Cell *parts_of(const Job &job, int column, int stage) {
  int64_t lines = int64_t{column} * job.tiling.stages + int64_t{stage} * job.tiling.columns;
  return job.parts + lines * PARTS * CELLS;
}

template <int Columns> struct Shared {
  Stage<Columns> stage[STAGES<Columns>];
  Pipeline<STAGES<Columns>> pipeline;
};

template <bool SumsPixels, int Width, int Columns>
__device__ void produce(const Job &job, Shared<Columns> &shared) {
  static_assert(STAGES<Columns> % PRODUCERS<Columns> == 0, "each has stages of its own");
  PipelineState state = {STAGES<Columns>};
  int producer = warp_uniform(threadIdx.x / WARPGROUP) % PRODUCERS<Columns>;
  for (int number = blockIdx.x; number < job.pieces(); number += gridDim.x) {
    Piece piece = job.piece(number);
    Gatherer<SumsPixels, Width> gatherer(job.a, piece.row);
#pragma unroll 1
    for (int nth = piece.first_stage; nth < piece.first_stage + piece.stages;
         nth++, state.advance()) {
      if (state.index % PRODUCERS<Columns> != producer) continue;
      Coordinate located = gatherer.locate(nth * DEPTH);
      Barrier &full = shared.pipeline.acquire(state);
      __syncwarp();
      Stage<Columns> &stage = shared.stage[state.index];
      if (threadIdx.x % WARPGROUP == 0) {
        full.arrive_expecting(sizeof stage.b);
        bulk_copy(stage.b, parts_of(job, piece.column, nth), sizeof stage.b, full);
      }
      gatherer.copy(stage.a, located);
      full.arrive_after_copies();
    }
  }
  commit_copies();
  await_copies<0>();
}

// An entry whose parts overflowed, or met an infinity, by IEEE arithmetic.
__device__ float sum_plainly(const Job &job, const Piece &piece, int row, int column) {
  const PatchMatrix &a = job.a;
  int end = min((piece.first_stage + piece.stages) * DEPTH, job.b.rows.count);
  double sum = 0;
#pragma unroll 1
  for (int k = piece.first_stage * DEPTH; k < end && sum == sum; k++) {
    Coordinate pixel = a.pixel(job.sums_pixels ? k : row), line = a.line(job.sums_pixels ? row : k);
    double entry = pixel.meets(line) ? a.data[pixel.offset + line.offset] : 0;
    sum += entry * *job.b.at(k, column);
  }
  return static_cast<float>(sum);
}

template <int Columns> struct Consumer {
  using Sums = float[Columns / 2];
  static constexpr int RUN = 64; // the most stages that are added without compensation
  const Job &job;
  Shared<Columns> &shared;
  int warp = warp_uniform(threadIdx.x / WARP), quarter = threadIdx.x % 4;
  // This thread's two rows in a tile. Pixels are neighbours, so that they are stored together.
  int upper = 16 * warp + threadIdx.x % WARP / 4 * (job.sums_pixels ? 1 : 2),
      lower = upper + (job.sums_pixels ? 8 : 1);
  PipelineState state = {STAGES<Columns>};

  __device__ void run() {
    alignas(16) Sums carried;
    for (int number = blockIdx.x; number < job.pieces(); number += gridDim.x) {
      Piece piece = job.piece(number);
      Sums total = {};
      LongSum<Columns / 2, 1> long_sum(carried);
      for (int left = piece.stages; left > 0; left -= RUN) {
        long_sum.before_addition(total);
        add_stages(total, min(left, RUN));
      }
      long_sum.finish(total);
      finish(total, piece);
    }
  }

  __device__ void read(const PatchTile &tile, float (&values)[2][8]) const {
    if (job.sums_pixels) {
#pragma unroll
      for (int i = 0; i < 4; i++)
        reinterpret_cast<float4 &>(values[i / 2][i % 2 * 4]) = reinterpret_cast<const float4 &>(
            tile.by_row[upper + i / 2 * 8][8 * quarter + i % 2 * 4]);
    } else {
#pragma unroll
      for (int i = 0; i < 8; i++) {
        float2 pair = reinterpret_cast<const float2 &>(tile.by_step[4 * i + quarter][upper]);
        values[0][i] = pair.x, values[1][i] = pair.y;
      }
    }
  }

  __device__ void split_stage(Parts (&rows)[2]) {
    alignas(16) float values[2][8];
    shared.pipeline.wait(state);
    read(shared.stage[state.index].a, values);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      split(values[half], rows[half]);
#pragma unroll
      for (auto &part : rows[half]) pin(part);
    }
  }

  template <typename Meanwhile>
  __device__ void add_stage(Sums &total, Parts (&rows)[2], Meanwhile meanwhile) {
    Sums latest;
    int index = state.index;
    pin(latest);
    multiply_stage<PARTS, PARTS>(latest, rows, shared.stage[index].b);
    state.advance();
    meanwhile();
    wgmma_wait<0>();
    pin(latest);
    shared.pipeline.release(index);
#pragma unroll
    for (int i = 0; i < Columns / 2; i++) total[i] += latest[i];
  }

  // A narrow tile's products are too short for the other warpgroup's to hide the splitting, and
  // leave registers for doing it a stage ahead. The two sets take turns: ptxas would drop a copy
  // from one to the other, and overwrite what wgmma still reads.
  __device__ void add_stages(Sums &total, int count) {
    Parts even[2], odd[2];
    if constexpr (Columns < IMPLICIT_MOST_COLUMNS) {
      split_stage(even);
#pragma unroll 1
      for (; count > 2; count -= 2) {
        add_stage(total, even, [&] { split_stage(odd); });
        add_stage(total, odd, [&] { split_stage(even); });
      }
      add_stage(total, even, [&] {
        if (count == 2) split_stage(odd);
      });
      if (count == 2) add_stage(total, odd, [] {});
    } else {
#pragma unroll 1
      for (; count > 0; count--) split_stage(even), add_stage(total, even, [] {});
    }
  }

  __device__ void finish(Sums &total, const Piece &piece) const {
    float probe = 0;
#pragma unroll
    for (float &sum : total) probe = fmaf(sum *= 1 / (HEADROOM * HEADROOM), 0, probe);
    bool is_whole = piece.partial < 0, has_bias = is_whole && job.bias;
    int first = piece.column + 2 * quarter, columns = job.c.columns - first;
    if (has_bias)
#pragma unroll
      for (int i = 0; i < Columns / 2; i++)
        if (column_of(i) < columns) total[i] += job.bias[first + column_of(i)];

    float *partial =
        job.partials + (int64_t{piece.partial} * Columns + 2 * quarter) * IMPLICIT_ROWS;
    float *out[] = {is_whole ? job.c.at(piece.row + upper, first) : partial + upper,
                    is_whole ? job.c.at(piece.row + lower, first) : partial + lower};
    int stride = is_whole ? job.c.column_stride : IMPLICIT_ROWS,
        rows = job.c.rows.count - piece.row;
    int ends[] = {upper < rows ? columns : 0, lower < rows ? columns : 0};
    if (job.stores_pairs) {
#pragma unroll
      for (int i = 0; i < Columns / 2; i++)
        if (i % 4 < 2 && column_of(i) < ends[0])
          reinterpret_cast<float2 &>(out[0][column_of(i) * stride]) = {total[i], total[i + 2]};
    } else {
#pragma unroll
      for (int i = 0; i < Columns / 2; i++)
        if (column_of(i) < ends[i / 2 % 2]) out[i / 2 % 2][column_of(i) * stride] = total[i];
    }
    if (probe == 0) return;
#pragma unroll 1
    for (int i = 0; i < Columns / 2; i++) {
      bool is_lower = i / 2 % 2;
      float *entry = (is_lower ? out[1] : out[0]) + column_of(i) * stride;
      if (column_of(i) >= (is_lower ? ends[1] : ends[0]) || isfinite(*entry)) continue;
      int column = first + column_of(i);
      *entry = sum_plainly(job, piece, piece.row + (is_lower ? lower : upper), column) +
               (has_bias ? job.bias[column] : 0);
    }
  }

  // From this thread's first.
  static __device__ constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
};
#endif

template <int Columns>
__global__ void __launch_bounds__(THREADS<Columns>, 1)
    implicit_product(const __grid_constant__ Job job) {
#if SM90_CODE
  static_assert(sizeof(Shared<Columns>) == SHARED_BYTES<Columns>);
  extern __shared__ __align__(128) unsigned char implicit_memory[];
  auto &shared = *static_cast<Shared<Columns> *>(__cvta_shared_to_generic(
      static_cast<unsigned>(warp_uniform(shared_address(implicit_memory)))));
  shared.pipeline.initialize(WARPGROUP + 1, 2 * WARPGROUP / WARP);
  __syncthreads();
  grid_dependency_wait();
  if (warp_uniform(threadIdx.x / WARPGROUP) < 2) {
    increase_registers<PRODUCERS<Columns> == 1 ? 200 : 152>();
    Consumer<Columns>{job, shared}.run();
  } else {
    decrease_registers<104>();
    if (job.sums_pixels)
      job.a.has_quads ? produce<true, 4>(job, shared) : produce<true, 1>(job, shared);
    else
      job.a.has_quads ? produce<false, 4>(job, shared) : produce<false, 1>(job, shared);
  }
#endif
}

// A warp takes a stage of 8 columns, in the consumers' order of k. A block takes 32 columns.
__global__ void __launch_bounds__(HELPING_THREADS) split_columns(const __grid_constant__ Job job) {
#if SM90_CODE
  const ImplicitTiling &tiling = job.tiling;
  int groups = tiling.across * tiling.columns / WARP, quarter = threadIdx.x % 4;
  int column = blockIdx.x % groups * WARP + threadIdx.x % WARPGROUP / 4,
      stage = blockIdx.x / groups * (HELPING_THREADS / WARPGROUP) + threadIdx.x / WARPGROUP;
  grid_dependency_wait();
  if (stage >= tiling.stages) return;
  float values[8];
#pragma unroll
  for (int i = 0, k = stage * DEPTH + 8 * quarter; i < 8; i++, k++)
    values[i] = k < job.b.rows.count && column < job.b.columns ? *job.b.at(k, column) : 0;
  Parts parts;
  split(values, parts);
  int in_tile = column % tiling.columns;
  Cell *cells = parts_of(job, column - in_tile, stage) + in_tile;
#pragma unroll
  for (int i = 0; i < PARTS * CELLS; i++)
    reinterpret_cast<uint32_t *>(cells + i * tiling.columns)[quarter] = parts[i / CELLS][i % CELLS];
#endif
}

__global__ void __launch_bounds__(HELPING_THREADS) add_splits(const __grid_constant__ Job job) {
  int area = job.tiling.columns * IMPLICIT_ROWS, entry = blockIdx.x * HELPING_THREADS + threadIdx.x;
  Piece piece = job.piece(job.tiling.whole_tiles + entry / area);
  int row = piece.row + entry % IMPLICIT_ROWS, column = piece.column + entry % area / IMPLICIT_ROWS;
  grid_dependency_wait();
  if (row >= job.c.rows.count || column >= job.c.columns) return;
  double sum = job.bias ? job.bias[column] : 0;
#pragma unroll 8
  for (int split = 0; split < job.tiling.splits; split++)
    sum += job.partials[int64_t{split} * job.split_tiles() * area + entry];
  *job.c.at(row, column) = static_cast<float>(sum);
}

size_t part_bytes(const ImplicitTiling &tiling) {
  return sizeof(Cell) * PARTS * CELLS * tiling.columns * tiling.across * tiling.stages;
}

// Whether each even row of c begins an aligned pair with the next.
bool has_pairs(const NestedMatrix &c) {
  bool is_flat = c.size[1] == 1 || c.stride[1] == c.size[2];
  return c.stride[2] == 1 && is_flat && reinterpret_cast<uintptr_t>(c.data) % sizeof(float2) == 0 &&
         (c.size[1] * c.size[2] | c.stride[0] | c.column_stride) % 2 == 0;
}

template <int Columns>
cudaError_t multiply(const Job &job, int ordinal, unsigned blocks, cudaStream_t stream) {
  constexpr auto kernel = implicit_product<Columns>;
  TRY_CUDA(allow_shared_bytes<kernel>(ordinal, SHARED_BYTES<Columns>));
  return launch_dependent(kernel, {blocks, THREADS<Columns>, SHARED_BYTES<Columns>}, stream, job);
}

} // namespace

size_t implicit_scratch_bytes(const ImplicitTiling *tiling) {
  return part_bytes(*tiling) + sizeof(float) * IMPLICIT_ROWS * tiling->columns *
                                   (tiling->tiles - tiling->whole_tiles) * tiling->splits;
}

cudaError_t launch_implicit(const ImplicitProduct *product, const ImplicitTiling *tiling,
                            void *scratch, int ordinal, int multiprocessors, cudaStream_t stream) {
  Job job = {PatchMatrix(product->a),
             Nested(product->b),
             Nested(product->c),
             product->sums_pixels,
             !product->sums_pixels && has_pairs(product->c),
             product->bias,
             *tiling,
             static_cast<Cell *>(scratch),
             reinterpret_cast<float *>(static_cast<char *>(scratch) + part_bytes(*tiling))};
  unsigned blocks = tiling->across * tiling->columns / WARP *
                    ceil_div(tiling->stages, HELPING_THREADS / WARPGROUP);
  TRY_CUDA(launch_dependent(split_columns, {blocks, HELPING_THREADS}, stream, job));
  constexpr decltype(&multiply<32>) by_columns[] = {multiply<32>, multiply<64>, multiply<96>,
                                                    multiply<128>};
  blocks = std::min(job.pieces(), multiprocessors);
  TRY_CUDA(by_columns[tiling->columns / 32 - 1](job, ordinal, blocks, stream));
  blocks = job.split_tiles() * tiling->columns * IMPLICIT_ROWS / HELPING_THREADS;
  return blocks ? launch_dependent(add_splits, {blocks, HELPING_THREADS}, stream, job)
                : cudaSuccess;
}
