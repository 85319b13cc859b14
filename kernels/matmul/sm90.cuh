// The sm_90a instructions that the products use: mbarriers, TMA, setmaxnreg and wgmma.
#pragma once

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>
#include <type_traits>

#include "kernels/common/wgmma.cuh"
#include "kernels/matmul/hints.cuh"

// Only sm_90a code has bodies for the kernels that use this.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define SM90_CODE 1
#else
#define SM90_CODE 0
#endif

constexpr int WARPGROUP = 128;

// A cell is 8 successive 16-bit entries of one line: a row of one of wgmma's core matrices.
using Cell = uint4;
constexpr int CELL_DEPTH = 8;

#if SM90_CODE
__device__ inline uint32_t shared_address(const void *pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// The two halves of that, without the fence for global memory, which takes half a microsecond.
__device__ inline void arrive_in_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ inline void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same place in another block of the cluster.
__device__ inline uint32_t twin_address(int block, const void *pointer) {
  uint32_t twin = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(twin)
      : "r"(shared_address(pointer)), "r"(block));
  return twin;
}

// Stores to shared memory need this before a barrier, if TMA or wgmma is to see them after it.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Completes a phase when enough threads have arrived and the bytes expected have landed.
struct Barrier {
  uint64_t state;

  __device__ void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
                 "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives once this thread's cp.async copies have landed.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  // Arrives at this barrier's twin in the given block of the cluster.
  __device__ void arrive_in(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin_address(block, this))
                 : "memory");
  }

  __device__ void wait(int parity) {
    int done = 0;
    do {
      asm volatile("{ .reg .pred done;\n"
                   "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n"
                   "selp.b32 %0, 1, 0, done; }"
                   : "=r"(done)
                   : "r"(shared_address(this)), "r"(parity)
                   : "memory");
    } while (!done);
  }
};

// Stores to that place's twin in another block, and counts the bytes at the barrier's twin.
__device__ inline void send_to(int block, float4 &place, float4 value, Barrier &barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
               " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(twin_address(block, &place)),
               "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w),
               "r"(twin_address(block, &barrier))
               : "memory");
}

__device__ inline void send_to(int block, float &place, float value, Barrier &barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                   twin_address(block, &place)),
               "f"(value), "r"(twin_address(block, &barrier))
               : "memory");
}

__device__ inline void bulk_copy(void *to, const void *from, int bytes, Barrier &barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(&barrier))
               : "memory");
}

// The same, into both blocks of the cluster.
__device__ inline void bulk_copy_multicast(void *to, const void *from, int bytes,
                                           Barrier &barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(&barrier)), "h"(uint16_t{3})
               : "memory");
}

__device__ inline void prefetch(const CUtensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Copies the box that begins at that line and step of k.
template <bool AlongK>
__device__ void tma_load(void *to, const CUtensorMap &map, int matrix, int line, int k,
                         Barrier &barrier) {
  int along = AlongK ? k : line, across = AlongK ? line : k; // memory
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
               "l"(&map), "r"(along), "r"(across), "r"(matrix), "r"(shared_address(&barrier))
               : "memory");
}

// Lane 4q + t gives word t of row q of four 8×8 matrices, and lane 8i + q the cell for matrix i's.
__device__ inline void store_matrices(Cell &cell, const uint32_t (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(&cell)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

template <int Count> __device__ void decrease_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count> __device__ void increase_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Lets warpgroups do something one after another, in a ring.
template <int Groups> struct Turns {
  int group;
  __device__ explicit Turns(int group_) : group(group_) {
    if (group == Groups - 1) pass();
  }
  __device__ ~Turns() {
    if (group == 0) wait();
  }
  __device__ void wait() const { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }
  __device__ void pass() const {
    int next = Groups == 2 ? 1 - group : (group + 1) % Groups;
    asm volatile("bar.arrive %0, 256;" ::"r"(1 + next) : "memory");
  }
};

// Keeps two consumer warpgroups out of step, so that one adds while the other multiplies.
using PingPong = Turns<2>;

// The shuffle tells the compiler that the whole warp agrees.
__device__ inline int warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }

// An address as `wgmma` counts it, in cells of 16 bytes.
__device__ inline uint32_t cell_number(const void *cell) {
  return shared_address(cell) % (1 << 18) / 16;
}

// Names a matrix of cells that lie one after another across the lines, and `cell_stride` cells
// apart along k. Adding n to the result moves it on by n cells.
__device__ inline uint64_t describe_cells(uint32_t first, uint32_t cell_stride) {
  constexpr uint64_t eight_lines = 8 * 16;
  return (first + (cell_stride << 16)) | eight_lines / 16 << 32;
}

// Names successive boxes of 64 rows of 128 bytes, swizzled as TMA leaves them.
__device__ inline uint64_t describe_boxes(const void *first) {
  constexpr uint64_t eight_rows = 8 * 128, box = 64 * 128, swizzled_by_128 = 1;
  return cell_number(first) | box / 16 << 16 | eight_rows / 16 << 32 | swizzled_by_128 << 62;
}

// clang-format off
#define TEN(tens) "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4," \
                  "%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"
#define SIXTY TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define WGMMA(columns, type, registers, a_at, b_at, adds_at, a_across_at, b_across_at, ...)       \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #adds_at ", 0;\n"                         \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type              \
               " {" registers "}, %" #a_at ", %" #b_at ", adds, 1, 1, %" #a_across_at             \
               ", %" #b_across_at "; }"                                                           \
               : __VA_ARGS__                                                                      \
               : "l"(a), "l"(b), "r"(int{adds}), "n"(int{!AAlongK}), "n"(int{!BAlongK}))
#define MULTIPLY(type)                                                                            \
  if constexpr (Count == 32)                                                                      \
    WGMMA(64, type, TEN() TEN(1) TEN(2) "%30,%31", 32, 33, 34, 35, 36, SUMS_16(0), SUMS_16(16));  \
  else if constexpr (Count == 64)                                                                 \
    WGMMA(128, type, SIXTY "%60,%61,%62,%63", 64, 65, 66, 67, 68, SUMS_64(0));                    \
  else                                                                                            \
    WGMMA(256, type, SIXTY TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)                            \
          "%120,%121,%122,%123,%124,%125,%126,%127", 128, 129, 130, 131, 132,                     \
          SUMS_64(0), SUMS_64(64))
#define WGMMA_FROM_REGISTERS(columns, registers, a_and_b, adds_at, ...)                           \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #adds_at ", 0;\n"                         \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.bf16.bf16"                   \
               " {" registers "}, " a_and_b ", adds, 1, 1, 0; }"                                  \
               : __VA_ARGS__                                                                      \
               : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "l"(b), "r"(int{adds}))
// clang-format on

// Starts sums = (adds ? sums : 0) + a·bᵀ, for 64 lines of a and 2·Count of b, each 16 long. Each
// warp of the group gets 16 rows, laid out as sm90_epilogue.cuh says. Only in boxes may lines run
// across.
template <typename Part, bool AAlongK = true, bool BAlongK = true, int Count>
__device__ void wgmma(float (&sums)[Count], uint64_t a, uint64_t b, bool adds) {
  if constexpr (std::is_same_v<Part, half>) {
    MULTIPLY("f16");
  } else {
    MULTIPLY("bf16");
  }
}

// The same for bfloat16, with a in registers. Lane 4q + t gives word t of two cells of its warp's
// rows q and q + 8.
template <int Count>
__device__ void wgmma_bf16(float (&sums)[Count], const uint32_t *upper, const uint32_t *lower,
                           uint64_t b, bool adds) {
  // clang-format off
  if constexpr (Count == 16)
    WGMMA_FROM_REGISTERS(32, TEN() "%10,%11,%12,%13,%14,%15", "{%16,%17,%18,%19}, %20", 21,
                         SUMS_16(0));
  else if constexpr (Count == 32)
    WGMMA_FROM_REGISTERS(64, TEN() TEN(1) TEN(2) "%30,%31", "{%32,%33,%34,%35}, %36", 37,
                         SUMS_16(0), SUMS_16(16));
  else if constexpr (Count == 48)
    WGMMA_FROM_REGISTERS(96, TEN() TEN(1) TEN(2) TEN(3) "%40,%41,%42,%43,%44,%45,%46,%47",
                         "{%48,%49,%50,%51}, %52", 53, SUMS_16(0), SUMS_16(16), SUMS_16(32));
  else
    WGMMA_FROM_REGISTERS(128, SIXTY "%60,%61,%62,%63", "{%64,%65,%66,%67}, %68", 69, SUMS_64(0));
  // clang-format on
}

// Starts sums += a·bᵀ, for 64 lines of a and 128 of b, 8 long. Lane 4q + t gives step t of its
// warp's rows q and q + 8, and then step t + 4 of them.
__device__ inline void wgmma_tf32(float (&sums)[64], const float (&a)[4], uint64_t b) {
  // clang-format off
  asm volatile("{ .reg .pred adds; setp.eq.b32 adds, 0, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32"
               " {" SIXTY "%60,%61,%62,%63}, {%64,%65,%66,%67}, %68, adds, 1, 1; }"
               : SUMS_64(0)
               : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])),
                 "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])), "l"(b));
  // clang-format on
}
#endif
