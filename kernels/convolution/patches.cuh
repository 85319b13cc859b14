// Finding the entries of an implicit product's matrices, and gathering patches into shared memory.
#pragma once

#include "kernels/common/warp.cuh"
#include "kernels/convolution/implicit.h"
#include "kernels/convolution/nesting.cuh"
#include "kernels/matmul/sm90.cuh"

struct Nested : NestedMatrix {
  Nesting rows;

  explicit Nested(const NestedMatrix &matrix)
      : NestedMatrix(matrix), rows(size[0], size[1], size[2]) {}

  __device__ float *at(int row, int column) const {
    int3 place = rows[row];
    return data + (place.x * stride[0] + place.y * stride[1] + place.z * stride[2]) +
           int64_t{column} * column_stride;
  }
};

// Half of an entry's address. `taps` has a bit for each tap that is checked: a
// line sets its own, and a pixel those that fall outside the image. Two more bits are for lines and
// pixels that do not exist.
struct Coordinate {
  int offset;
  unsigned taps;

  __device__ bool meets(Coordinate other) const { return (taps & other.taps) == 0; }
  __device__ Coordinate of_lane(int lane) const {
    return {__shfl_sync(ALL_LANES, offset, lane), __shfl_sync(ALL_LANES, taps, lane)};
  }
};

struct PatchMatrix : Patches {
  Nesting pixels, lines;
  int checked[IMAGE_AXES];
  bool has_quads; // each four pixels are an aligned vector

  explicit PatchMatrix(const Patches &patches)
      : Patches(patches), pixels(images, axis[0].positions, axis[1].positions),
        lines(channels, axis[0].taps, axis[1].taps), checked{checked_taps(&axis[0]),
                                                             checked_taps(&axis[1])},
        has_quads(axis[0].extent * axis[1].extent % 4 == 0) {
    for (const PatchAxis &a : axis)
      has_quads &= a.taps == 1 && a.start == 0 && a.stride == 1 && a.positions == a.extent;
  }

  __device__ Coordinate pixel(int number) const {
    if (number >= pixels.count) return {0, ~0U};
    int3 at = pixels[number];
    int row = axis[0].start + at.y * axis[0].stride, column = axis[1].start + at.z * axis[1].stride;
    return {at.x * image_stride + row * axis[1].extent + column,
            outside(0, row) | outside(1, column) << checked[0] | NO_LINE};
  }

  __device__ Coordinate line(int number) const {
    if (number >= lines.count) return {0, NO_LINE};
    int3 at = lines[number];
    return {(at.x * axis[0].extent + at.y * axis[0].dilation) * axis[1].extent +
                at.z * axis[1].dilation,
            (checked[0] ? 1U << at.y : 0) | (checked[1] ? 1U << (checked[0] + at.z) : 0) |
                NO_PIXEL};
  }

private:
  static constexpr unsigned NO_PIXEL = 1U << IMPLICIT_MOST_TAPS, NO_LINE = NO_PIXEL << 1;

  __device__ unsigned outside(int which, int first) const {
    const PatchAxis &a = axis[which];
    unsigned bits = 0;
#pragma unroll 1
    for (int tap = 0; tap < checked[which]; tap++, first += a.dilation)
      bits |= unsigned{static_cast<unsigned>(first) >= static_cast<unsigned>(a.extent)} << tap;
    return bits;
  }
};

// A stage of patches, with the pixels adjacent. Lane 4q + t of a warp multiplies steps 8t to 8t + 7
// of two rows, and the pitches keep those reads in different banks. Where the pixels are the rows,
// step 8t + i lies in run 4i + t.
union PatchTile {
  float by_step[IMPLICIT_DEPTH][IMPLICIT_ROWS + 8];
  float by_row[IMPLICIT_ROWS][IMPLICIT_DEPTH + 4];
};

#if SM90_CODE
// Single floats pass through L1, where neighbouring taps find them. The address is worked out
// in the asm, or the compiler would keep each offset in 64 bits.
template <int Width>
__device__ void copy_entries(float &to, const float *pixel_data, Coordinate pixel,
                             Coordinate line) {
#define COPY(cache)                                                                           \
  asm volatile("{ .reg .pred zero; .reg .b64 from;\n"                                         \
               "setp.ne.b32 zero, %3, 0; mad.wide.s32 from, %2, 4, %1;\n"                     \
               "cp.async." cache                                                              \
               ".shared.global [%0], [from], %4, zero; }" ::"r"(shared_address(&to)),         \
               "l"(pixel_data), "r"(line.offset), "r"(pixel.taps & line.taps), "n"(4 * Width) \
               : "memory")
  if constexpr (Width == 4)
    COPY("cg");
  else
    COPY("ca");
#undef COPY
}

// One thread's share, in a warpgroup, of gathering a tile's stages, `Width` pixels at a time. What
// describes the rows is worked out once.
template <bool SumsPixels, int Width> struct Gatherer {
  static constexpr int COUNT = (SumsPixels ? WARP : IMPLICIT_ROWS / WARP) / Width;
  const PatchMatrix &a;
  int warp = threadIdx.x % WARPGROUP / WARP, lane = threadIdx.x % WARP;
  Coordinate rows[COUNT];

  __device__ Gatherer(const PatchMatrix &a_, int first_row) : a(a_) {
    if constexpr (SumsPixels) {
      Coordinate own = a.line(first_row + WARP * warp + lane);
#pragma unroll
      for (int i = 0; i < COUNT; i++) rows[i] = own.of_lane(row_of(i));
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; i++) rows[i] = a.pixel(first_row + row_of(i));
    }
  }

  __device__ int row_of(int i) const {
    return SumsPixels ? i * Width + lane / COUNT : (i * WARP + lane) * Width;
  }

  __device__ Coordinate locate(int first_step) const {
    return SumsPixels ? a.pixel(first_step + lane % COUNT * Width)
                      : a.line(first_step + 8 * warp + lane % 8);
  }

  __device__ void copy(PatchTile &tile, Coordinate located) const {
    if constexpr (SumsPixels) {
      const float *data = a.data + located.offset;
#pragma unroll
      for (int i = 0; i < COUNT; i++)
        copy_entries<Width>(tile.by_row[WARP * warp + row_of(i)][lane % COUNT * Width], data,
                            located, rows[i]);
    } else {
      const float *data[COUNT];
#pragma unroll
      for (int i = 0; i < COUNT; i++) data[i] = a.data + rows[i].offset;
#pragma unroll
      for (int step = 0; step < 8; step++) {
        Coordinate line = located.of_lane(step);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
          copy_entries<Width>(tile.by_step[4 * step + warp][row_of(i)], data[i], rows[i], line);
      }
    }
  }
};
#endif
