// One round of an operand in a warp's registers: `Lines` lines, and 64 bytes of each.
//
// Lane 4q + t holds the t-th 16 bytes of every line of quad q. That puts k in another order than
// mma's, but in the same one for a and b.
#pragma once

#include "kernels/matmul/hints.cuh"
#include "kernels/matmul/operand.cuh"

template <typename Stored, int Lines, bool AlongK, int Warps> struct Fragments {
  static constexpr int groups = Lines / 8, span = 16 / sizeof(Stored), depth = 4 * span;
  static constexpr int stride = Warps * depth; // from a warp's round to its next
  static_assert(AlongK || groups == 4);
  // A vector runs along a line, or across the four lines of a quad.
  static constexpr int vectors = AlongK ? groups : span;
  using Vector = Loaded<Stored, AlongK ? span : 4>;
  Vector loaded[vectors];

  __device__ static int line_of(int quad, int group) {
    return AlongK ? 8 * group + quad : 4 * quad + group;
  }

  // Where a lane's next round lies. Lines past the operand's end are read as its last ones.
  struct Source {
    const Stored *next[AlongK ? groups : 1];
    int leading, left; // steps of k

    __device__ Source(const Operand<Stored> &operand, int matrix, int line, int start, int length)
        : leading(operand.leading), left(length - own_lane() % 4 * span) {
      const Stored *first = operand.data + matrix * operand.batch_stride;
      int64_t k = start + own_lane() % 4 * span;
#pragma unroll
      for (int i = 0; i < (AlongK ? groups : 1); i++) {
        int64_t own = min(line + line_of(own_lane() / 4, i),
                          static_cast<int>(operand.lines) - (AlongK ? 1 : 4));
        next[i] = opaque(first + (AlongK ? own * leading + k : k * leading + own));
      }
    }

    __device__ bool has(int vector) const { return left > (AlongK ? 0 : vector); }
    __device__ const Stored *at(int vector) const {
      return AlongK ? next[vector] : next[0] + int64_t{vector} * leading;
    }
    __device__ void advance() {
#pragma unroll
      for (auto &pointer : next) pointer += AlongK ? stride : int64_t{stride} * leading;
      left -= stride;
    }

    __device__ void prefetch(int length) const {
#pragma unroll 1
      for (Source ahead = *this; length > 0 && ahead.has(0); length -= stride, ahead.advance())
#pragma unroll
        for (int i = 0; i < vectors; i++)
          if (ahead.has(i)) prefetch_to_l2(ahead.at(i));
    }
  };

  // Past the end of the slice lie zeros.
  __device__ void load(Source &source) {
#pragma unroll
    for (int i = 0; i < vectors; i++)
      loaded[i] = source.has(i) ? ::load<Vector::lanes>(source.at(i)) : Vector{};
    source.advance();
  }

  // Word `number` of this lane's four, of its quad's line in that group.
  __device__ uint32_t word(int group, int number) const {
    if constexpr (AlongK)
      return loaded[group].words.lane[number];
    else if constexpr (sizeof(Stored) == 4)
      return loaded[number].words.lane[group];
    else
      return __byte_perm(loaded[2 * number].words.lane[group / 2],
                         loaded[2 * number + 1].words.lane[group / 2], group % 2 ? 0x7632 : 0x5410);
  }
};

// Adds a warp's product of 16×16 by 16×8. Only sm_90a builds launch it.
template <typename Narrow>
__device__ void multiply_add_narrow([[maybe_unused]] float (&sums)[4],
                                    [[maybe_unused]] const uint32_t (&left)[4],
                                    [[maybe_unused]] const uint32_t (&right)[2]) {
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, " \
      "{%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                      \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                  \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
  if constexpr (std::is_same_v<Narrow, half>)
    MMA("f16");
  else
    MMA("bf16");
#undef MMA
#endif
}
