// The two products of attention, by a block of four warps: with wgmma in sm_90a code, and otherwise
// with mma.sync, whose fragments have the same layout.
#pragma once

#include "kernels/attention/tile.cuh"
#include "kernels/common/wgmma.cuh"

#if ATTENTION_CODE
// The products of parts that matter to a float32, smallest first: tensor cores truncate as they
// add, each term to the last place of the largest beside it.
template <typename T> constexpr int TERMS = PARTS<T> == 1 ? 1 : 6;
template <typename T> __device__ constexpr int left_part(int term) {
  return PARTS<T> == 1 ? 0 : 0x001102 >> 4 * term & 3;
}
template <typename T> __device__ constexpr int right_part(int term) {
  return PARTS<T> == 1 ? 0 : 0x010120 >> 4 * term & 3;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ inline void begin_products() { wgmma_fence(); }
__device__ inline void commit_products() { wgmma_commit(); }

// Waits for all but the last `Pending` commits, which must include those of `sums`.
template <int Pending, int Count> __device__ void await_products(float (&sums)[Count]) {
  wgmma_wait<Pending>();
#pragma unroll
  for (int i = 0; i < Count; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// The matrix descriptor of a slab, `cells` after the start of a tile.
__device__ inline uint64_t describe(uint32_t tile, int cells) {
  constexpr uint64_t eight_rows = 1024 / 16, swizzled_by_128 = 1;
  return (tile / 16 % (1 << 14) + cells) | eight_rows << 32 | swizzled_by_128 << 62;
}

// clang-format off
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define FIRST_32 FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA(columns, type, adds, operands)                                       \
  "{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0;\n"                            \
  "wgmma.mma_async.sync.aligned.m64n" columns "k16.f32." type "." type operands "; }"
#define DOT_STEP(type)                                                                   \
  if constexpr (Count == 16)                                                             \
    asm volatile(WGMMA("32", type, "%18", " {" FIRST_16 "}, %16, %17, adds, 1, 1, 0, 0") \
                 : SUMS_16(0) : "l"(left), "l"(right), "r"(int{adds}));                  \
  else                                                                                   \
    asm volatile(WGMMA("64", type, "%34", " {" FIRST_32 "}, %32, %33, adds, 1, 1, 0, 0") \
                 : SUMS_16(0), SUMS_16(16) : "l"(left), "l"(right), "r"(int{adds}))
#define WEIGH_STEP(type)                                                                          \
  asm volatile(WGMMA("64", type, "%37", " {" FIRST_32 "}, {%32,%33,%34,%35}, %36, adds, 1, 1, 1") \
               : SUMS_16(0), SUMS_16(16)                                                          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right), "r"(int{adds}))
// clang-format on

// sums (+)= a·bᵀ over columns 16k to 16k + 15 of two slabs, which lie so many cells into tiles.
template <typename P, int Count>
__device__ void dot_step(float (&sums)[Count], uint32_t a, int a_slab, uint32_t b, int b_slab,
                         int k, bool adds) {
  uint64_t left = describe(a, a_slab + 2 * k), right = describe(b, b_slab + 2 * k);
  if constexpr (std::is_same_v<P, half>) {
    DOT_STEP("f16");
  } else {
    DOT_STEP("bf16");
  }
}

// sums (+)= a·b over rows 16k to 16k + 15 of a slab.
template <typename P>
__device__ void weigh_step(Sums<SLAB> &sums, const uint32_t *a, uint32_t b, int b_slab, int k,
                           bool adds) {
  uint64_t right = describe(b, b_slab + 16 * 8 * k);
  if constexpr (std::is_same_v<P, half>)
    WEIGH_STEP("f16");
  else
    WEIGH_STEP("bf16");
}
#else
__device__ inline void begin_products() {}
__device__ inline void commit_products() {}
template <int Pending, int Count> __device__ void await_products(float (&)[Count]) {}

// The four 8×8 matrices at that row and cell of a slab, going down first.
template <bool Transposes>
__device__ void load_matrices(uint32_t (&words)[4], uint32_t tile, int slab, int row, int cell) {
  int lane = threadIdx.x % WARP;
  uint32_t address = tile + 16 * (slab + 8 * (row + lane % 16) + ((cell + lane / 16) ^ lane % 8));
#define LDMATRIX(form)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])        \
               : "r"(address)                                                          \
               : "memory")
  if constexpr (Transposes)
    LDMATRIX(".trans");
  else
    LDMATRIX("");
}

template <typename P>
__device__ void mma(float *sums, const uint32_t *a, uint32_t b0, uint32_t b1, bool adds) {
  if (!adds) sums[0] = sums[1] = sums[2] = sums[3] = 0;
#define MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32" \
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"      \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<P, half>)
    MMA("f16");
  else
    MMA("bf16");
}

template <typename P, int Count>
__device__ void dot_step(float (&sums)[Count], uint32_t a, int a_slab, uint32_t b, int b_slab,
                         int k, bool adds) {
  uint32_t left[4], right[4];
  load_matrices<false>(left, a, a_slab, threadIdx.x / WARP * 16, 2 * k);
#pragma unroll
  for (int i = 0; i < Count; i += 8) {
    load_matrices<false>(right, b, b_slab, 2 * i, 2 * k);
    mma<P>(sums + i, left, right[0], right[2], adds);
    mma<P>(sums + i + 4, left, right[1], right[3], adds);
  }
}

template <typename P>
__device__ void weigh_step(Sums<SLAB> &sums, const uint32_t *a, uint32_t b, int b_slab, int k,
                           bool adds) {
#pragma unroll
  for (int i = 0; i < SLAB / 2; i += 8) {
    uint32_t right[4];
    load_matrices<true>(right, b, b_slab, 16 * k, i / 4);
    mma<P>(sums + i, a, right[0], right[1], adds);
    mma<P>(sums + i + 4, a, right[2], right[3], adds);
  }
}
#endif

template <int Count, int Size> __device__ constexpr int slab_start(int part, int slab) {
  return (part * (Size / SLAB) + slab) * Count * 8;
}

// Starts sums = a·bᵀ, for `await_products`. `Mirrored` adds the terms in the order that b·aᵀ would,
// so that both give the same bits.
template <bool Mirrored, typename T, int Columns, int Size>
__device__ void start_dots(Sums<Columns> &sums, const Tile<T, BLOCK_ROWS, Size> &a,
                           const Tile<T, Columns, Size> &b) {
  uint32_t left = shared_offset(&a), right = shared_offset(&b);
  begin_products();
#pragma unroll
  for (int term = 0; term < TERMS<T>; term++) {
    int a_part = Mirrored ? right_part<T>(term) : left_part<T>(term);
    int b_part = Mirrored ? left_part<T>(term) : right_part<T>(term);
#pragma unroll
    for (int k = 0; k < Size / 16; k++)
      dot_step<Part<T>>(sums, left, slab_start<BLOCK_ROWS, Size>(a_part, k / 4), right,
                        slab_start<Columns, Size>(b_part, k / 4), k % 4, term + k > 0);
  }
  commit_products();
}

// Weights as the tensor cores take them.
template <typename T, int Columns> struct Weights {
  uint32_t words[PARTS<T>][Columns / 4];

  __device__ explicit Weights(const Sums<Columns> &weights) {
#pragma unroll
    for (int i = 0; i < Columns / 4; i++) {
      float low = weights[2 * i], high = weights[2 * i + 1];
#pragma unroll
      for (int part = 0; part < PARTS<T>; part++) {
        words[part][i] = take_part<T>(low, high);
        asm volatile("" : "+r"(words[part][i])); // made before the fence, not among the products
      }
    }
  }

  // sums (+)= weights·b, for one slab of b.
  template <int Size>
  __device__ void multiply(Sums<SLAB> &sums, const Tile<T, Columns, Size> &b, int slab,
                           bool adds) const {
    uint32_t right = shared_offset(&b);
#pragma unroll
    for (int term = 0; term < TERMS<T>; term++)
#pragma unroll
      for (int k = 0; k < Columns / 16; k++)
        weigh_step<Part<T>>(sums, words[left_part<T>(term)] + 4 * k, right,
                            slab_start<Columns, Size>(right_part<T>(term), slab), k,
                            adds || term + k > 0);
  }
};

// Starts totals += weights·b, for `await_totals`. A float32 tile is summed apart and then added
// with rounding, so that the tensor cores' truncation does not build up along the sequence; that is
// finished on return, with all earlier products.
template <typename T, int Columns, int Size>
__device__ void start_weighted(HeadSums<Size> &totals, const Weights<T, Columns> &weights,
                               const Tile<T, Columns, Size> &b) {
  if constexpr (PARTS<T> == 1) {
#pragma unroll
    for (int i = 0; i < Size / 2; i++) asm volatile("" : "+f"(totals[i / 32][i % 32]));
    begin_products();
#pragma unroll
    for (int slab = 0; slab < Size / SLAB; slab++) weights.multiply(totals[slab], b, slab, true);
    commit_products();
  } else {
#pragma unroll
    for (int slab = 0; slab < Size / SLAB; slab++) {
      Sums<SLAB> sums;
      begin_products();
      weights.multiply(sums, b, slab, false);
      commit_products();
      await_products<0>(sums);
#pragma unroll
      for (int i = 0; i < SLAB / 2; i++) totals[slab][i] += sums[i];
    }
  }
}

template <int Slabs> __device__ void await_totals(Sums<SLAB> (&totals)[Slabs]) {
#pragma unroll
  for (int slab = 0; slab < Slabs; slab++) await_products<0>(totals[slab]);
}
#endif
