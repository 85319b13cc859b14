// What a fused elementwise kernel is written with. NVRTC compiles it, with the source that
// src/cuda/jit/fused_source.c writes for each program.
#pragma once

#include "kernels/common/dependency.cuh"
#include "kernels/map/formula.cuh"

template <int Rank> struct Numbers { int32_t of[Rank]; }; // sizes, or strides

// A thread's part of the positions: `Packs` runs of `Lanes` along the last dimension. Only with
// one dimension may the last run be short.
template <int Rank, int Packs, int Lanes> struct FusedShare {
  template <typename T> struct Elements {
    T element[Packs][Lanes];
    __device__ T at(int pack, int lane) const { return element[pack][lane]; }
  };

  template <typename T, int Count> struct Input {
    Loaded<T, Count> loaded[Packs];
    __device__ T at(int pack, int lane) const { return loaded[pack].element(lane % Count); }
  };

  template <typename T> struct Constant {
    T value;
    __device__ T at(int, int) const { return value; }
  };

  uint32_t position[Packs][Rank];
  int remaining[Packs];

  // A pack past the end reads the first one again, so that no load needs a branch.
  __device__ FusedShare(int count, const Numbers<Rank> &size) {
#pragma unroll
    for (int pack = 0; pack < Packs; pack++) {
      uint32_t index = ((blockIdx.x * Packs + pack) * blockDim.x + threadIdx.x) * Lanes;
      remaining[pack] = count - static_cast<int>(index);
      if (remaining[pack] <= 0) index = 0;
#pragma unroll
      for (int d = Rank - 1; d > 0; d--) {
        position[pack][d] = index % static_cast<uint32_t>(size.of[d]);
        index /= static_cast<uint32_t>(size.of[d]);
      }
      position[pack][0] = index;
    }
    grid_dependency_wait();
  }

  __device__ int offset(int pack, const Numbers<Rank> &stride) const {
    int sum = 0;
#pragma unroll
    for (int d = 0; d < Rank; d++) sum += static_cast<int>(position[pack][d]) * stride.of[d];
    return sum;
  }

  // A `Count` of 1 repeats an element along the pack.
  template <int Count, typename T>
  __device__ Input<T, Count> read(const T *data, const Numbers<Rank> &stride) const {
    Input<T, Count> input;
#pragma unroll
    for (int pack = 0; pack < Packs; pack++)
      input.loaded[pack] = load<Count>(data + offset(pack, stride));
    return input;
  }

  template <typename T, typename Source>
  __device__ void write(T *data, const Numbers<Rank> &stride, const Source &source) const {
#pragma unroll
    for (int pack = 0; pack < Packs; pack++)
      if (remaining[pack] > 0)
        store<Lanes>(data + offset(pack, stride), Rank == 1 ? remaining[pack] : Lanes,
                     [&](int lane) { return source.at(pack, lane); });
  }

  template <typename T> __device__ Constant<T> constant(T value) const { return {value}; }

  template <typename Result, typename Value> __device__ Elements<Result> each(Value value) const {
    Elements<Result> result;
#pragma unroll
    for (int n = 0; n < Packs * Lanes; n++)
      result.element[n / Lanes][n % Lanes] = convert<Result>(value(n / Lanes, n % Lanes));
    return result;
  }

  template <typename Result, typename A> __device__ Elements<Result> to(const A &a) const {
    return each<Result>([&](int pack, int lane) { return a.at(pack, lane); });
  }

  template <MapOp Op, typename Result, typename V, typename A, typename B, typename C>
  __device__ Elements<Result> map(V scale, const A &a, const B &b, const C &c) const {
    return each<Result>([&](int pack, int lane) {
      return Formula<Op>::apply(convert<V>(a.at(pack, lane)), convert<V>(b.at(pack, lane)),
                                convert<V>(c.at(pack, lane)), scale);
    });
  }
};
