// Rows of a head in shared memory, as the tensor cores read them, and how they get there and back.
#pragma once

#include "kernels/attention/problem.cuh"
#include "kernels/common/element.cuh"

// A float32 is the sum of three bfloat16 parts, which hold all of its 24 bits.
template <typename T> constexpr int PARTS = sizeof(T) == 4 ? 3 : 1;
template <typename T> using Part = std::conditional_t<sizeof(T) == 4, nv_bfloat16, T>;

// Slabs of 64 columns, with the 128-byte swizzle: cell c of row r lies at c ^ r % 8.
constexpr int SLAB = 64;
template <typename T, int Rows, int Size> struct alignas(1024) Tile {
  uint4 cells[PARTS<T>][Size / SLAB][Rows][8];
};

// A thread's share of 64 rows of sums. Entry i lies in row_of(i / 2 % 2), at column_of(i).
template <int Columns> using Sums = float[Columns / 2];
template <int Size> using HeadSums = Sums<SLAB>[Size / SLAB];

#if ATTENTION_CODE
__device__ inline int row_of(int half) {
  return threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4 + 8 * half;
}
__device__ inline int column_of(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// Over the four threads that share a row.
__device__ inline float row_sum(float x) {
  x += __shfl_xor_sync(ALL_LANES, x, 1);
  return x + __shfl_xor_sync(ALL_LANES, x, 2);
}
__device__ inline float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 1));
  return fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

__device__ inline uint32_t shared_offset(const void *pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Rounds two numbers into one word, and leaves in them what a bfloat16 part has missed.
template <typename T> __device__ uint32_t take_part(float &low, float &high) {
  uint32_t word;
  if constexpr (std::is_same_v<T, half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    low -= __uint_as_float(word << 16);
    high -= __uint_as_float(word & 0xffff0000);
  }
  return word;
}

// Starts copying 16 bytes, or zeros.
__device__ inline void copy_async(void *to, const void *from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_offset(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

// Waits until the tensor cores can see all that the block has loaded.
__device__ inline void await_tiles() {
  asm volatile("cp.async.wait_all;" ::: "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

// One head's rows, from some row on.
template <typename T> struct Rows {
  T *data;
  int64_t stride;
  int count, size;

  __device__ Rows(const Heads &heads, int batch, int head, int first, int64_t length, int64_t size_)
      : data(static_cast<T *>(heads.data) + batch * heads.batch_stride + head * heads.head_stride +
             first * heads.row_stride),
        stride(heads.row_stride), count(static_cast<int>(length) - first),
        size(static_cast<int>(size_)) {}
  __device__ bool has(int row, int column) const { return row < count && column < size; }
  __device__ T *at(int row, int column) const { return data + row * stride + column; }
};

// A tile on its way, padded with zeros. 16-bit rows go straight to shared memory; float32 ones wait
// in registers to be split, so that several tiles' loads can be in flight.
template <typename T, int Count, int Size> struct TileLoad {
  static constexpr int LANES = 16 / sizeof(T), ACROSS = SLAB / LANES, DOWN = THREADS / ACROSS;
  Tile<T, Count, Size> &tile;
  float4 held[Size / SLAB][Count / DOWN];

  __device__ uint4 &cell(int part, int slab, int pass) {
    int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * LANES;
    return tile.cells[part][slab][row + pass * DOWN][column / 8 ^ row % 8];
  }

  __device__ TileLoad(Tile<T, Count, Size> &tile_, const Rows<T> &rows) : tile(tile_) {
    int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * LANES;
    const T *from = rows.at(row, column);
#pragma unroll
    for (int pass = 0; pass < Count / DOWN; pass++, from += DOWN * rows.stride)
#pragma unroll
      for (int slab = 0; slab < Size / SLAB; slab++) {
        bool exists = rows.has(row + pass * DOWN, column + slab * SLAB);
        if constexpr (PARTS<T> == 1)
          copy_async(&cell(0, slab, pass), from + slab * SLAB, exists);
        else
          held[slab][pass] =
              exists ? *reinterpret_cast<const float4 *>(from + slab * SLAB) : float4{};
      }
  }

  __device__ void finish() {
    if constexpr (PARTS<T> != 1) {
#pragma unroll
      for (int pass = 0; pass < Count / DOWN; pass++)
#pragma unroll
        for (int slab = 0; slab < Size / SLAB; slab++)
#pragma unroll
          for (int part = 0; part < PARTS<T>; part++) {
            float4 &x = held[slab][pass];
            reinterpret_cast<uint2 *>(&cell(part, slab, pass))[threadIdx.x % 2] = {
                take_part<T>(x.x, x.y), take_part<T>(x.z, x.w)};
          }
    }
  }
};

template <typename T, int Count, int Size>
__device__ void load_tiles(Tile<T, Count, Size> (&tiles)[2], const Rows<T> &first,
                           const Rows<T> &second) {
  TileLoad<T, Count, Size> a(tiles[0], first), b(tiles[1], second);
  a.finish();
  b.finish();
}

// Stores each of the thread's two rows times its factor.
template <typename T, int Slabs>
__device__ void store_rows(const Rows<T> &rows, const Sums<SLAB> (&sums)[Slabs], float2 factors) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    T *row = rows.at(row_of(half), 0);
    float factor = half ? factors.y : factors.x;
#pragma unroll
    for (int slab = 0; slab < Slabs; slab++)
#pragma unroll
      for (int i = 2 * half; i < SLAB / 2; i += 4) {
        int column = slab * SLAB + column_of(i);
        float low = sums[slab][i] * factor, high = sums[slab][i + 1] * factor;
        if (!rows.has(row_of(half), column)) continue;
        if constexpr (sizeof(T) == 4)
          *reinterpret_cast<float2 *>(row + column) = {low, high};
        else
          *reinterpret_cast<uint32_t *>(row + column) = take_part<T>(low, high);
      }
  }
}

// Calls `load(stage)` and `compute(stage, load_next)` once for each step. With two stages, a step's
// load is begun by the step before it, once its first products run; with one, other blocks fill the
// wait.
template <int Stages, typename Load, typename Compute>
__device__ void run_pipeline(int steps, Load load, Compute compute) {
  if (Stages == 2 && steps > 0) load(0);
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    if constexpr (Stages == 1) {
      __syncthreads();
      load(0);
    }
    await_tiles();
    compute(step & (Stages - 1), [&] {
      if (Stages == 2 && step + 1 < steps) load(~step & 1);
    });
  }
  if (steps == 0) await_tiles(); // no copy may outlive the block
}
#endif

template <typename T> constexpr int STAGES = PARTS<T> == 1 ? 2 : 1;
