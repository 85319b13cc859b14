// Operands packed for the tensor cores in scratch memory, and the producer that streams them.
//
// An operand is cut into strips of 128 or 256 lines, and a strip lies as
// cells[stage][part][8][line], filled out with zeros. So a part of a stage is one run of memory,
// which a bulk copy moves and wgmma reads without bank conflicts, whatever the operand's own
// alignment and transposition.
#pragma once

#include "kernels/matmul/guard.cuh"
#include "kernels/matmul/operand.cuh"
#include "kernels/matmul/sm90_pipeline.cuh"

constexpr int STAGE_CELLS = MATMUL_PACKED_DEPTH / CELL_DEPTH,
              CHUNK_STAGES = CHUNK / MATMUL_PACKED_DEPTH;

struct Packed {
  Cell *cells;
  int strip_lines, parts;
  int strips;   // in each matrix
  int matrices; // 1 where one matrix serves the whole batch
  int stages, chunks;
  // float32 only. The first two lie as [strip][chunk][line].
  ChunkFacts *chunk_facts;
  float *scales; // from a chunk's scale to its line's
  LineFacts *line_facts;

  __host__ __device__ int all_strips() const { return matrices * strips; }
  int64_t all_lines() const { return int64_t{all_strips()} * strip_lines; }
  __device__ int strip_number(int matrix, int strip) const {
    return (matrices == 1 ? 0 : matrix * strips) + strip;
  }
  __device__ Cell *stage_cells(int strip, int stage) const {
    return cells + (int64_t{strip} * stages + stage) * parts * STAGE_CELLS * strip_lines;
  }
  __device__ int64_t chunk_start(int strip, int chunk) const {
    return (int64_t{strip} * chunks + chunk) * strip_lines;
  }
};

// Shares out scratch. Begun at NULL, it only counts the bytes.
struct Arena {
  void *start;
  size_t taken = 0;

  template <typename T> void take(T *&pointer, int64_t count) {
    pointer = reinterpret_cast<T *>(reinterpret_cast<uintptr_t>(start) + taken);
    taken += ceil_div(count * sizeof(T), 256) * 256;
  }

  // Takes room for the cells and their chunks' facts.
  Packed take_packed(const MatmulLines &lines, int strip_lines, int parts) {
    Packed packed = {nullptr, strip_lines, parts};
    packed.strips = ceil_div(lines.count, strip_lines);
    packed.matrices = lines.matrices;
    packed.stages = ceil_div(lines.length, MATMUL_PACKED_DEPTH);
    packed.chunks = ceil_div(lines.length, CHUNK);
    take(packed.cells, packed.all_lines() * packed.stages * parts * STAGE_CELLS);
    if (parts > 1) take(packed.chunk_facts, packed.all_lines() * packed.chunks);
    return packed;
  }
};

// In memory of the plan's own, of `packing_bytes`.
inline Packed shared_packing(void *memory, const MatmulLines &lines) {
  static_assert(MATMUL_TILE == 128 && MATMUL_PACKED_DEPTH == 64 && CHUNK == 512 &&
                sizeof(ChunkFacts) == 16);
  return Arena{memory}.take_packed(lines, MATMUL_TILE, 2);
}

// A cluster of two blocks makes two neighbouring tiles, and so shares the loading of one operand.
struct PackedOperands {
  Packed a, b;
  bool shares_a;       // the tiles lie side by side, not one above the other
  Scheduler scheduler; // of such pairs

  void schedule(int64_t batch, int multiprocessors, bool splits_tail) {
    shares_a = a.strips * ceil_div(b.strips, 2) < ceil_div(a.strips, 2) * b.strips;
    int down = shares_a ? a.strips : ceil_div(a.strips, 2),
        across = shares_a ? ceil_div(b.strips, 2) : b.strips;
    int band = shares_a ? 16 : 8;
    scheduler = splits_tail
                    ? Scheduler::balanced(batch, down, across, band, a.stages, multiprocessors / 2)
                    : Scheduler(batch, down, across, band, a.stages, 0, a.stages);
  }
  unsigned blocks(int multiprocessors) const {
    return 2 * std::min(scheduler.works, multiprocessors / 2);
  }

  // This block's half. The partner of an odd last tile repeats its work, and stores nothing.
  __device__ Work work(int number) const {
    Work own = scheduler[number];
    int half = blockIdx.x % 2;
    own.row = shares_a ? own.row : 2 * own.row + half;
    own.column = shares_a ? 2 * own.column + half : own.column;
    own.tail = own.tail < 0 ? -1 : 2 * own.tail + half;
    return own;
  }
  __device__ int a_strip(const Work &work) const {
    return a.strip_number(work.matrix, min(work.row, a.strips - 1));
  }
  __device__ int b_strip(const Work &work) const {
    return b.strip_number(work.matrix, min(work.column, b.strips - 1));
  }
};

// Copies 16-bit operands into place.
cudaError_t pack_aligned(const MatmulPlan &plan, const PackedOperands &packed,
                         const MatmulQueue &queue);
// Splits float32 operands in two, and finds their facts. It zeroes `words` from `tallies` on first.
cudaError_t pack_split(const MatmulPlan &plan, const PackedOperands &packed, Tallies *tallies,
                       int words, const MatmulQueue &queue);

#if SM90_CODE
template <int Parts, int Columns> struct PackedStage {
  Cell a[Parts][STAGE_CELLS][MATMUL_TILE], b[Parts][STAGE_CELLS][Columns];

  // Loads the first `a_parts` and `b_parts` of the stage.
  template <typename Pipeline>
  __device__ void load(Pipeline &pipeline, PipelineState state, const Cell *from_a,
                       const Cell *from_b, bool shares_a, int a_parts = 1, int b_parts = 1) {
    int a_bytes = a_parts * sizeof *a, b_bytes = b_parts * sizeof *b;
    Barrier &full = pipeline.acquire(state, a_bytes + b_bytes);
    fetch(**a, from_a, a_bytes, shares_a, full);
    fetch(**b, from_b, b_bytes, !shares_a, full);
  }

  // Starts the product of one part of a warpgroup's 64 rows by one part of b.
  template <typename Part>
  __device__ void multiply(float (&sums)[Columns / 2], int group, int a_part, int b_part,
                           bool adds) const {
    uint64_t rows = describe_cells(cell_number(&a[0][0][64 * group]), MATMUL_TILE) +
                    a_part * STAGE_CELLS * MATMUL_TILE;
    uint64_t columns = describe_cells(cell_number(b), Columns) + b_part * STAGE_CELLS * Columns;
#pragma unroll
    for (int cell = 0; cell < STAGE_CELLS; cell += 2)
      wgmma<Part>(sums, rows + cell * MATMUL_TILE, columns + cell * Columns, adds || cell > 0);
  }

private:
  __device__ static void fetch(Cell *to, const Cell *from, int bytes, bool is_shared,
                               Barrier &full) {
    int offset = blockIdx.x % 2 * (bytes / 2 / sizeof(Cell));
    if (is_shared)
      bulk_copy_multicast(to + offset, from + offset, bytes / 2, full);
    else
      bulk_copy(to, from, bytes, full);
  }
};
#endif
