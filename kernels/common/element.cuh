// The dtypes as C++ types, and conversions that agree with the CPU's `convert_elements`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <type_traits>

#include "core/base/dtype.h"

template <typename T> constexpr bool is_integer = std::is_integral_v<T>;

// The type that arithmetic on T is done in.
template <typename T>
using Compute =
    std::conditional_t<sizeof(T) >= 4, T, std::conditional_t<is_integer<T>, int32_t, float>>;

template <typename T> struct Tag { using Type = T; };

// These two call `function(Tag<T>{})` with the C++ type of the dtype.
#pragma nv_exec_check_disable
template <typename Function>
__host__ __device__ auto with_float_dtype(Dtype dtype, Function function) {
  switch (dtype) {
  case DTYPE_FLOAT32: return function(Tag<float>{});
  case DTYPE_FLOAT64: return function(Tag<double>{});
  case DTYPE_FLOAT16: return function(Tag<__half>{});
  default: return function(Tag<__nv_bfloat16>{});
  }
}

#pragma nv_exec_check_disable
template <typename Function> __host__ __device__ auto with_dtype(Dtype dtype, Function function) {
  switch (dtype) {
  case DTYPE_INT64: return function(Tag<int64_t>{});
  case DTYPE_INT32: return function(Tag<int32_t>{});
  case DTYPE_UINT8: return function(Tag<uint8_t>{});
  default: return with_float_dtype(dtype, function);
  }
}

template <size_t Size>
using Unsigned = std::conditional_t<
    Size == 1, uint8_t,
    std::conditional_t<Size == 2, uint16_t, std::conditional_t<Size == 4, uint32_t, uint64_t>>>;

// Calls `function(Tag<Bits>{})` with the unsigned type of that size. What only moves elements needs
// a kernel for each size, not each dtype.
template <typename Function> auto with_bits(size_t size, Function function) {
  switch (size) {
  case 1: return function(Tag<uint8_t>{});
  case 2: return function(Tag<uint16_t>{});
  case 4: return function(Tag<uint32_t>{});
  default: return function(Tag<uint64_t>{});
  }
}

template <typename To, typename From> __device__ To convert(From element) {
  if constexpr (std::is_same_v<To, From>) {
    return element;
  } else {
    auto value = static_cast<Compute<From>>(element);
    if constexpr (is_integer<To> && !is_integer<From>) {
      if (value != value) return 0;
      // The hardware's conversions saturate, but there is none to 8 bits.
      if constexpr (sizeof(To) == 1) value = value < 0 ? 0 : value > 255 ? 255 : value;
      return static_cast<To>(value);
    } else if constexpr (sizeof(To) == 2 && is_integer<From> && sizeof(From) == 8) {
      return static_cast<To>(ROUNDED_TO_ODD(static_cast<int64_t>(value)));
    } else if constexpr (sizeof(To) == 2 && is_integer<From> && sizeof(From) > 1) {
      return static_cast<To>(static_cast<double>(value));
    } else if constexpr (sizeof(To) == 2 && is_integer<From>) {
      return static_cast<To>(static_cast<float>(value));
    } else {
      return static_cast<To>(value);
    }
  }
}

template <typename T> __host__ __device__ T scalar_as(Scalar scalar) {
  return is_integer<T> ? static_cast<T>(scalar.integer) : static_cast<T>(scalar.real);
}

// Elements that move in one access.
template <typename T, int Lanes> struct alignas(sizeof(T) * Lanes) Pack { T lane[Lanes]; };

// A Pack left as the words that were loaded: taking it apart would wait for the load.
template <typename T, int Count> struct Loaded {
  static constexpr int lanes = Count;
  using Word = std::conditional_t<(sizeof(T) * Count < sizeof(uint32_t)), T, uint32_t>;
  Pack<Word, sizeof(T) * Count / sizeof(Word)> words;

  __device__ T element(int lane) const {
    T stored;
    memcpy(static_cast<void *>(&stored), reinterpret_cast<const char *>(&words) + lane * sizeof(T),
           sizeof(T));
    return stored;
  }
  __device__ Compute<T> operator[](int lane) const { return convert<Compute<T>>(element(lane)); }
};

template <int Count, typename T> __device__ Loaded<T, Count> load(const T *elements) {
  return *reinterpret_cast<const Loaded<T, Count> *>(elements);
}

// Writes `value(lane)` for each lane in one access.
template <int Count, typename T, typename Value> __device__ void store(T *elements, Value value) {
  Pack<T, Count> pack;
#pragma unroll
  for (int lane = 0; lane < Count; lane++) pack.lane[lane] = convert<T>(value(lane));
  using Words = decltype(Loaded<T, Count>::words);
  Words words;
  memcpy(static_cast<void *>(&words), &pack, sizeof words);
  *reinterpret_cast<Words *>(elements) = words;
}

// The same two for a pack of at most 16 bytes, of which only the first `count` lanes may exist. A
// short one goes byte by byte, since that takes the least code.
template <int Count, typename T> __device__ Loaded<T, Count> load(const T *elements, int count) {
  if (count >= Count) return load<Count>(elements);
  unsigned __int128 bits = 0;
#pragma unroll 1
  for (int at = count * sizeof(T); at-- > 0;)
    bits = bits << 8 | reinterpret_cast<const uint8_t *>(elements)[at];
  Loaded<T, Count> loaded;
  memcpy(static_cast<void *>(&loaded), &bits, sizeof loaded);
  return loaded;
}

#ifdef __CUDA__
template <typename T> __device__ void __stwb(T *, T); // NOLINT: clang's headers lack it
#endif

// Of an assignment, the compiler sometimes makes a store for each word.
template <typename Packed> __device__ void store_whole(void *to, Packed packed) {
  using Whole = std::conditional_t<sizeof packed == 16, uint4, Unsigned<sizeof packed>>;
  Whole whole;
  memcpy(&whole, &packed, sizeof whole);
  __stwb(static_cast<Whole *>(to), whole);
}

template <int Count, typename T, typename Value>
__device__ void store(T *elements, int count, Value value) {
  Loaded<T, Count> packed;
  store<Count>(reinterpret_cast<T *>(&packed), value);
  if (count >= Count) return store_whole(elements, packed);
  unsigned __int128 bits = 0;
  memcpy(&bits, &packed, sizeof packed);
#pragma unroll 1
  for (unsigned at = 0; at < count * sizeof(T); at++, bits >>= 8)
    reinterpret_cast<uint8_t *>(elements)[at] = static_cast<uint8_t>(bits);
}

// An element's bits in a register of their own, so that nothing waits for the load to pack them.
template <typename T> using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T> __device__ T from_word(Word<T> word) {
  T element;
  memcpy(static_cast<void *>(&element), &word, sizeof element);
  return element;
}

template <typename T> __device__ Word<T> load_word(const T *element) {
  return *reinterpret_cast<const Unsigned<sizeof(T)> *>(element);
}

template <typename T> __device__ Compute<T> value_of(Word<T> word) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>)
    return __uint_as_float(word << 16);
  else
    return convert<Compute<T>>(from_word<T>(word));
}
