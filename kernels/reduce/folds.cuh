// The folds of core/plans/reduce.h, over values of the type V that an element is computed in.
//
// Each has a State, which starts `empty`, can `add` a value at a position or a pair of values, and
// can `merge` with another. A thread adds in rising order, but merges in any.
#pragma once

#include <limits>

#include "core/plans/reduce.h"
#include "kernels/common/element.cuh"

template <typename V> using Widest = std::conditional_t<is_integer<V>, int64_t, double>;
template <typename V> constexpr V LOWEST_FINITE = std::numeric_limits<V>::lowest();
template <typename V>
constexpr V LOWEST = is_integer<V> ? LOWEST_FINITE<V> : -std::numeric_limits<V>::infinity();

template <typename V> struct SumFold {
  using State = std::conditional_t<is_integer<V>, uint64_t, double>; // which wraps
  Recipe recipe;

  __device__ State empty() const { return 0; }
  __device__ void add(State &sum, V x, int) const {
    if constexpr (!is_integer<V>) x = recipe.term == TERM_MAGNITUDE ? fabs(x) : x;
    sum += recipe.term == TERM_NONZERO ? static_cast<V>(x != 0) : x;
  }
  __device__ void add_pair(State &sum, State x, State y) const {
    State term = recipe.term == TERM_NONZERO ? static_cast<State>(x != y) : x * y;
    if constexpr (!is_integer<V>) term = recipe.term == TERM_MAGNITUDE ? fabs(x - y) : term;
    sum += term;
  }
  __device__ State merge(State a, State b) const { return a + b; }
  __device__ Widest<V> value(State sum) const { return static_cast<Widest<V>>(sum); }
};

template <typename V, bool = is_integer<V>> struct ProductFold {
  using State = Scaled;
  Recipe recipe;

  __device__ State empty() const { return {1, 0}; }
  __device__ void add(State &product, V x, int) const { product = scaled_merge(product, {x, 0}); }
  __device__ State merge(State a, State b) const { return scaled_merge(a, b); }
  __device__ double value(State product) const { return scaled_value(product); }
};

template <typename V> struct ProductFold<V, true> {
  using State = uint64_t; // which wraps
  Recipe recipe;

  __device__ State empty() const { return 1; }
  __device__ void add(State &product, V x, int) const { product *= x; }
  __device__ State merge(State a, State b) const { return a * b; }
  __device__ int64_t value(State product) const { return static_cast<int64_t>(product); }
};

template <typename V> struct Leader {
  V key;
  int64_t position;
};

// Finds the largest key. For the minimum, keys are the values in reverse order.
template <typename V> struct ExtremeFold {
  using State = Leader<V>;
  Recipe recipe;

  __device__ V key_of(V x) const {
    if constexpr (is_integer<V>)
      return x ^ -static_cast<V>(recipe.smallest);
    else
      return x * (recipe.smallest ? V{-1} : V{1});
  }
  static __device__ bool beats(V a, V b) { return !(a <= b) && b == b; }

  // If no key beats this, all are the lowest, and the first position is right.
  __device__ State empty() const { return {LOWEST<V>, 0}; }
  __device__ void add(State &leader, V x, int position) const {
    V key = key_of(x);
    if (beats(key, leader.key)) leader = {key, static_cast<uint32_t>(position)};
  }
  __device__ State merge(State a, State b) const {
    return beats(b.key, a.key) || (!beats(a.key, b.key) && b.position < a.position) ? b : a;
  }
  __device__ Widest<V> value(State leader) const { return key_of(leader.key); }
};

template <typename Folder> constexpr bool finds_position = false;
template <typename V> constexpr bool finds_position<ExtremeFold<V>> = true;

// Threads that fold floats of one line share a pivot, its first element, so that their states merge
// by adding: a double has bits to spare for a pivot that is far out. With doubles each takes its
// own.
template <typename V> struct MomentsFold {
  using State = Moments;
  Recipe recipe;

  __device__ State empty() const { return {}; }
  __device__ void add(State &moments, double x, int) const {
    __builtin_assume(moments.count >= 0);
    if (sizeof(V) == sizeof(double) && moments.count == 0) moments.pivot = x;
    moments = moments_add(moments, x);
  }
  __device__ State merge(State a, State b) const {
    if (a.pivot != b.pivot) return moments_merge(a, b);
    return {a.pivot, a.sum + b.sum, a.squares + b.squares, a.count + b.count};
  }
  __device__ double value(State moments) const { return moments_value(moments); }
};

// The state with which a thread starts on the part that begins at `first`.
template <typename Folder, typename T>
__device__ auto start_state(const Folder &folder, const T *, int) {
  return folder.empty();
}

template <typename T>
__device__ Moments start_state(const MomentsFold<float> &, const T *first, int length) {
  return {length > 0 ? convert<float>(*first) : 0};
}

// A double holds the square of any float.
template <typename V> struct SquaresFold {
  using State = double;
  Recipe recipe;

  __device__ State empty() const { return 0; }
  __device__ void add(State &sum, double x, int) const { sum += x * x; }
  __device__ void add_pair(State &sum, double x, double y) const { add(sum, x - y, 0); }
  __device__ State merge(State a, State b) const { return a + b; }
  __device__ double value(State sum) const { return sqrt(sum); }
};

template <> struct SquaresFold<double> {
  using State = Squares;
  Recipe recipe;

  __device__ State empty() const { return {}; }
  __device__ void add(State &sums, double x, int) const { sums = merge(sums, squares_of(x)); }
  __device__ void add_pair(State &sums, double x, double y) const { add(sums, x - y, 0); }
  __device__ State merge(State a, State b) const { return squares_merge(a, b); }
  __device__ double value(State sums) const { return squares_value(sums); }
};

struct PowersFold {
  using State = Powers;
  Recipe recipe;

  __device__ State empty() const { return powers_of_nothing(recipe.power); }
  __device__ void add(State &powers, double x, int) const { powers = merge(powers, {fabs(x), 1}); }
  __device__ void add_pair(State &powers, double x, double y) const { add(powers, x - y, 0); }
  __device__ State merge(State a, State b) const { return powers_merge(a, b, recipe.power); }
  __device__ double value(State powers) const { return powers_value(powers, recipe.power); }
};

// The norms that need no scaling: the largest magnitude, and small whole powers of floats.
struct PlainPowersFold {
  using State = double;
  Recipe recipe;

  static bool suits(double power, size_t element_size) {
    return power == INFINITY || ((power == 3 || power == 4) && element_size < sizeof(double));
  }

  __device__ State empty() const { return 0; }
  __device__ void add(State &total, double x, int) const {
    double square = x * x;
    total = merge(total, recipe.power == 3   ? square * fabs(x)
                         : recipe.power == 4 ? square * square
                                             : fabs(x));
  }
  __device__ void add_pair(State &total, double x, double y) const { add(total, x - y, 0); }
  __device__ State merge(State a, State b) const {
    return recipe.power <= 4 ? a + b : a > b || isnan(a) ? a : b;
  }
  __device__ double value(State total) const {
    return recipe.power == 3 ? cbrt(total) : recipe.power == 4 ? sqrt(sqrt(total)) : total;
  }
};

// How many packs a thread loads at once. More would only lengthen the build of a long `add`.
template <typename Folder> constexpr int PACKS_AT_ONCE = 4;
template <typename V> constexpr int PACKS_AT_ONCE<ProductFold<V>> = 2;
template <> constexpr int PACKS_AT_ONCE<ProductFold<float>> = 4;
template <> constexpr int PACKS_AT_ONCE<PowersFold> = 2;
