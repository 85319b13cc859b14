// Copies within a GPU: in packs of 16 bytes, from transposed sources, or with any strides.
#include "kernels/common/staged.cuh"
#include "kernels/common/strided.cuh"
#include "kernels/elementwise.h"

namespace {

constexpr int PACKS_EACH = 2;

template <typename To, typename From, int Lanes>
__global__ void __launch_bounds__(WALK_THREADS)
    copy_packs(To *to, const From *from, Indexer<2> indexer, int64_t count) {
  grid_dependency_wait();
  Loaded<From, Lanes> loaded[PACKS_EACH];
  int64_t offset[PACKS_EACH][2];
  int lanes[PACKS_EACH];
#pragma unroll
  for (int nth = 0; nth < PACKS_EACH; nth++) {
    int64_t first = walk_item(PACKS_EACH, nth) * Lanes;
    lanes[nth] = static_cast<int>(min(count - first, int64_t{Lanes}));
    if (lanes[nth] <= 0) break;
    indexer.locate(first, offset[nth]);
    loaded[nth] = load<Lanes>(from + offset[nth][1], lanes[nth]);
  }
#pragma unroll
  for (int nth = 0; nth < PACKS_EACH; nth++) {
    if (lanes[nth] <= 0) break;
    store<Lanes>(to + offset[nth][0], lanes[nth],
                 [&](int lane) { return loaded[nth].element(lane); });
  }
}

template <typename From> constexpr int STRIDED_EACH = sizeof(From) < 8 ? 16 : 8;

template <typename To, typename From>
__global__ void __launch_bounds__(WALK_THREADS, 4)
    copy_strided(To *to, const From *from, const __grid_constant__ Strided<2> walk) {
  constexpr int each = STRIDED_EACH<From>;
  Share<each, 2> share(walk);
  uint32_t offsets[each];
  Word<From> words[each];
  share.locate(1, offsets);
  grid_dependency_wait();
  share.load(from, offsets, words);
  share.turn(1, words);
  share.store(to, [&](int n) { return convert<To>(from_word<From>(words[n])); });
}

template <typename To, typename From>
__global__ void __launch_bounds__(WALK_THREADS, resident_blocks(6))
    copy_staged(To *to, const void *from, const __grid_constant__ StagedTiles<From, 1> tiles) {
  tiles.stage(&from).template write<To>(to, [](const auto &words, auto &results, int, int) {
#pragma unroll
    for (int lane = 0; lane < StagedTiles<From, 1>::LANES; lane++)
      results[lane] = convert<To>(from_word<From>(words[0][lane]));
  });
}

template <typename To, typename From>
cudaError_t launch_conversion(const Walk &walk, cudaStream_t stream) {
  constexpr int lanes = 16 / std::max(sizeof(To), sizeof(From)), each = STRIDED_EACH<From>;
  auto *to = static_cast<To *>(walk.data[0]);
  auto *from = static_cast<const From *>(walk.data[1]);
  if (moves_in_packs(walk, 0, sizeof(To), lanes) && moves_in_packs(walk, 1, sizeof(From), lanes))
    return launch_dependent(copy_packs<To, From, lanes>, walk_grid(walk.count, PACKS_EACH * lanes),
                            stream, to, from, Indexer<2>(walk), walk.count);
  if constexpr (sizeof(To) <= sizeof(From)) { // a wider pack would be several stores
    if (StagedTiles<From, 1>::suit(walk, sizeof(To))) {
      StagedTiles<From, 1> tiles(walk);
      return launch_dependent(copy_staged<To, From>, tiles.grid(), stream, to, from, tiles);
    }
  }
  return in_pieces(walk, [&](const Walk &piece, const Origin &origin) {
    Strided<2> strided(piece, each);
    return launch_dependent(copy_strided<To, From>, strided.grid(each, sizeof(Word<From>)), stream,
                            to + origin.offset[0], from + origin.offset[1], strided);
  });
}

template <typename Bits>
__global__ void __launch_bounds__(WALK_THREADS, 4)
    copy_triangle(Bits *to, const Bits *from, int limit, const __grid_constant__ Strided<3> walk) {
  constexpr int each = STRIDED_EACH<Bits>;
  Share<each, 3> share(walk);
  uint32_t offsets[each], kept = 0;
  share.locate(TRIANGLE_DIAGONAL, offsets);
#pragma unroll
  for (int n = 0; n < each; n++) kept |= uint32_t{static_cast<int>(offsets[n]) <= limit} << n;
  share.locate(TRIANGLE_SOURCE, offsets);
  if (!walk.transposed[TRIANGLE_SOURCE]) {
#pragma unroll
    for (int n = 0; n < each; n++) offsets[n] = kept >> n & 1 ? offsets[n] : 0; // which is cached
  }
  Word<Bits> words[each];
  grid_dependency_wait();
  share.load(from, offsets, words);
  share.turn(TRIANGLE_SOURCE, words);
  share.store(to, [&](int n) { return static_cast<Bits>(kept >> n & 1 ? words[n] : 0); });
}

} // namespace

cudaError_t launch_copy(const CopyPlan *plan, cudaStream_t stream) {
  return with_dtype(plan->to, [&](auto to) {
    return with_dtype(plan->from, [&](auto from) {
      using To = typename decltype(to)::Type;
      using From = typename decltype(from)::Type;
      if constexpr (std::is_same_v<To, From>) // as bits, so that they move unchanged
        return with_bits(sizeof(To), [&](auto bits) {
          using Bits = typename decltype(bits)::Type;
          return launch_conversion<Bits, Bits>(plan->walk, stream);
        });
      else
        return launch_conversion<To, From>(plan->walk, stream);
    });
  });
}

cudaError_t launch_triangle(const TrianglePlan *plan, cudaStream_t stream) {
  return with_bits(plan->element_size, [&](auto tag) {
    using Bits = typename decltype(tag)::Type;
    constexpr int each = STRIDED_EACH<Bits>;
    return in_pieces(plan->walk, [&](const Walk &piece, const Origin &origin) {
      Strided<3> strided(piece, each);
      int64_t limit = plan->limit - origin.offset[TRIANGLE_DIAGONAL];
      return launch_dependent(
          copy_triangle<Bits>, strided.grid(each, sizeof(Word<Bits>)), stream,
          static_cast<Bits *>(piece.data[TRIANGLE_RESULT]) + origin.offset[TRIANGLE_RESULT],
          static_cast<const Bits *>(piece.data[TRIANGLE_SOURCE]) + origin.offset[TRIANGLE_SOURCE],
          static_cast<int>(std::clamp<int64_t>(limit, INT32_MIN, INT32_MAX)), strided);
    });
  });
}
