// A thread takes a strip of pixels, one above the other, so a warp's accesses run along rows. With
// a window of a common height, and no stride or dilation down it, the strip's pixels share loads.
// So do a block of channels, where a group has enough.
#include "kernels/convolution/direct.h"

#include "kernels/common/element.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/convolution/nesting.cuh"

namespace {

constexpr int STRIP = 8, CHANNEL_BLOCK = 4;

template <typename T> struct Images {
  T *data;
  int image_stride, channel_stride, row_stride;
  int side[IMAGE_AXES];

  __device__ T *at(int image, int channel, int row, int column) const {
    return data + (image * image_stride + channel * channel_stride + row * row_stride + column);
  }

  // Reads rows that are `step` apart, as zeros outside the image.
  template <int Count>
  __device__ void read(float (&values)[Count], int image, int channel, int row, int column,
                       int step) const {
    const T *first = at(image, channel, row, column);
#pragma unroll
    for (int i = 0; i < Count; i++)
      values[i] =
          value_of<T>(has(0, row + i * step) ? load_word(first + i * step * row_stride) : 0);
  }

  __device__ bool has(int axis, int position) const {
    return static_cast<unsigned>(position) < static_cast<unsigned>(side[axis]);
  }
};

// The taps of one axis that reach a pixel, and the position that the first of them reads.
struct Taps {
  int first, step, source, source_step;
};

struct Axis {
  int taps, padding, stride, dilation;
  Divisor by_stride;

  __device__ Taps towards_y(int position) const {
    return {0, 1, position * stride - padding, dilation};
  }

  __device__ Taps towards_x(int position) const {
    int source = Nesting::divide(position + padding, by_stride);
    return {position + padding - source * stride, stride, source, -dilation};
  }
};

struct Geometry {
  Axis axis[IMAGE_AXES];
  int images, inputs, outputs, groups; // the channels are those of one group
  bool is_sequence;                    // of one row, and so the images stand for the rows

  explicit Geometry(const ConvolutionProblem &problem) : groups(problem.window.groups) {
    const int64_t *x = problem.size[CONVOLUTION_X], *w = problem.size[CONVOLUTION_W];
    const ConvolutionWindow &window = problem.window;
    for (int a = 0; a < IMAGE_AXES; a++)
      axis[a] = {static_cast<int>(w[IMAGE_HEIGHT + a]), static_cast<int>(window.padding[a]),
                 static_cast<int>(window.stride[a]), static_cast<int>(window.dilation[a]),
                 Divisor(window.stride[a])};
    is_sequence = x[IMAGE_HEIGHT] * problem.size[CONVOLUTION_Y][IMAGE_HEIGHT] * axis[0].taps == 1 &&
                  axis[0].stride == 1 && axis[0].padding == 0;
    images = is_sequence ? 1 : x[IMAGE_BATCH], inputs = w[1], outputs = w[0] / groups;
  }

  template <typename T> Images<T> of(const ConvolutionPlan &plan, ConvolutionTensor which) const {
    const int64_t *size = plan.problem.size[which];
    int height = size[IMAGE_HEIGHT], width = size[IMAGE_WIDTH];
    int image = size[IMAGE_CHANNELS] * height * width;
    return {static_cast<T *>(plan.data[which]),
            image,
            height * width,
            is_sequence ? image : width,
            {is_sequence ? static_cast<int>(size[IMAGE_BATCH]) : height, width}};
  }

  // How many vertical taps are done together.
  int shared_taps() const {
    int taps = axis[0].taps;
    return axis[0].stride * axis[0].dilation == 1 && taps % 2 == 1 && taps <= 7 ? taps : 1;
  }

  // And how many of a group's channels.
  int block_of(int channels) const {
    return channels % CHANNEL_BLOCK == 0 && shared_taps() <= 3 ? CHANNEL_BLOCK : 1;
  }

  // Among the kernels that KERNELS lists.
  int kernel_for(int channels) const {
    return shared_taps() / 2 + (block_of(channels) > 1 ? 4 : 0);
  }
};

#define KERNELS(name, T)                                                                   \
  {                                                                                        \
    name<T, 1, 1>, name<T, 3, 1>, name<T, 5, 1>, name<T, 7, 1>, name<T, 1, CHANNEL_BLOCK>, \
        name<T, 3, CHANNEL_BLOCK>                                                          \
  }

template <typename T> struct Sweep {
  Geometry geometry;
  Images<T> source, result;
  const T *weights, *bias;
  bool writes_x;
  Nesting pixels, planes; // plane, strip, column; and image, group, block of channels
};

// Writes y or x. For x, a strip's rows are a stride apart, since those have the same taps.
template <typename T, int Shared, int Block>
__global__ void __launch_bounds__(WALK_THREADS) sweep(const __grid_constant__ Sweep<T> job) {
  const Geometry &geometry = job.geometry;
  const Axis &down = geometry.axis[0], &across = geometry.axis[1];
  grid_dependency_wait();
  if (walk_item() >= job.pixels.count) return;
  int3 at = job.pixels[walk_item()], plane = job.planes[at.x];
  int band = job.writes_x ? Nesting::divide(at.y, down.by_stride) : at.y,
      gap = job.writes_x ? down.stride : 1, row = at.y + band * gap * (STRIP - 1);
  Taps rows = job.writes_x ? down.towards_x(row) : down.towards_y(row),
       columns = job.writes_x ? across.towards_x(at.z) : across.towards_y(at.z);
  int area = down.taps * across.taps, sources = job.writes_x ? geometry.outputs : geometry.inputs;
  int own_stride = (job.writes_x ? 1 : geometry.inputs) * area;
  const T *weights = job.weights + (plane.y * geometry.outputs * geometry.inputs * area +
                                    plane.z * Block * own_stride);
  int tap_stride = across.taps;
  if (Shared > 1 && job.writes_x) // from the top row down, like the other pass
    rows.source -= Shared - 1, weights += (Shared - 1) * tap_stride, tap_stride = -tap_stride;

  float sums[Block][STRIP] = {};
#pragma unroll 1
  for (int channel = plane.y * sources; channel < (plane.y + 1) * sources;
       channel++, weights += (job.writes_x ? geometry.inputs : 1) * area)
#pragma unroll 1
    for (int u = rows.first, r = rows.source; u < (Shared > 1 ? 1 : down.taps);
         u += rows.step, r += rows.source_step)
#pragma unroll 1
      for (int v = columns.first, c = columns.source; v < across.taps;
           v += columns.step, c += columns.source_step) {
        if (!job.source.has(1, c)) continue;
        float values[STRIP + Shared - 1];
        job.source.read(values, plane.x, channel, r, c,
                        Shared > 1 || job.writes_x ? 1 : down.stride);
#pragma unroll
        for (int nth = 0; nth < Block * Shared; nth++) {
          int own = nth / Shared, tap = nth % Shared;
          float weight = convert<float>(weights[own * own_stride + (u + tap) * tap_stride + v]);
#pragma unroll
          for (int i = 0; i < STRIP; i++) sums[own][i] += weight * values[i + tap];
        }
      }

#pragma unroll
  for (int own = 0; own < Block; own++) {
    int channel = (plane.y * job.planes.inner.value + plane.z) * Block + own;
    float bias = job.bias ? convert<float>(job.bias[channel]) : 0;
    T *out = job.result.at(plane.x, channel, row, at.z);
#pragma unroll
    for (int i = 0; i < STRIP; i++)
      if (job.result.has(0, row + i * gap))
        out[i * gap * job.result.row_stride] = convert<T>(sums[own][i] + bias);
  }
}

// The sum over the strips of `y` is split. A warp takes one split for the weights of one task.
struct Splitting {
  Nesting strips; // image, strip, column
  Nesting pairs;  // group, block of outputs, input
  Nesting tasks;  // pair, vertical tap, horizontal tap
  int weights, splits, length;

  Splitting(const Geometry &g, const int (&side)[IMAGE_AXES])
      : strips(g.images, ceil_div(side[0], STRIP), side[1]),
        pairs(g.groups, g.outputs / g.block_of(g.outputs), g.inputs),
        tasks(pairs.count, g.axis[0].taps / g.shared_taps(), g.axis[1].taps),
        weights(tasks.count * g.block_of(g.outputs) * g.shared_taps()) {
    // Enough warps for a GPU, and few enough terms in a thread for float32.
    int64_t wanted = ceil_div(strips.count, WARP * ceil_div(1 << 14, tasks.count));
    length = WARP * std::clamp<int64_t>(wanted, 4, 64);
    splits = ceil_div(strips.count, length);
  }
};

template <typename V> __device__ V sum_in_warp(V value) {
  for (int distance = WARP / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

template <typename T> struct Correlation {
  Geometry geometry;
  Splitting splitting;
  Images<T> x, y;
  T *result;
  float *partials; // weights × splits
};

template <typename T, int Shared, int Block>
__global__ void __launch_bounds__(WALK_THREADS)
    correlate(const __grid_constant__ Correlation<T> job) {
  const Geometry &geometry = job.geometry;
  const Splitting &splitting = job.splitting;
  const Axis &down = geometry.axis[0], &across = geometry.axis[1];
  int split = walk_item() / WARP / splitting.tasks.count;
  int3 tap = splitting.tasks[walk_item() / WARP % splitting.tasks.count],
       pair = splitting.pairs[tap.x];
  grid_dependency_wait();
  if (split >= splitting.splits) return;
  int output = pair.x * geometry.outputs + pair.y * Block,
      end = min((split + 1) * splitting.length, splitting.strips.count);
  float totals[Block][Shared] = {};
#pragma unroll 1
  for (int strip = split * splitting.length + threadIdx.x % WARP; strip < end; strip += WARP) {
    int3 at = splitting.strips[strip];
    int row = at.y * STRIP, column = across.towards_y(at.z).source + tap.z * across.dilation;
    if (!job.x.has(1, column)) continue;
    float gradients[Block][STRIP], values[STRIP + Shared - 1];
#pragma unroll
    for (int own = 0; own < Block; own++)
      job.y.read(gradients[own], at.x, output + own, row, at.z, 1);
    job.x.read(values, at.x, pair.x * geometry.inputs + pair.z,
               down.towards_y(row).source + tap.y * down.dilation, column,
               Shared > 1 ? 1 : down.stride);
#pragma unroll
    for (int nth = 0; nth < Block * Shared; nth++) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < STRIP; i++) // an infinity that no window covers must not give NaN
        if (job.y.has(0, row + i)) sum += gradients[nth / Shared][i] * values[i + nth % Shared];
      totals[nth / Shared][nth % Shared] += sum;
    }
  }
#pragma unroll
  for (int nth = 0; nth < Block * Shared; nth++) {
    float total = sum_in_warp(totals[nth / Shared][nth % Shared]);
    int line =
        ((output + nth / Shared) * geometry.inputs + pair.z) * down.taps + tap.y + nth % Shared;
    if (threadIdx.x % WARP == 0)
      job.partials[(int64_t{line} * across.taps + tap.z) * splitting.splits + split] = total;
  }
}

// A warp for each weight.
template <typename T>
__global__ void __launch_bounds__(WALK_THREADS)
    add_splits(const __grid_constant__ Correlation<T> job) {
  int64_t weight = walk_item() / WARP;
  grid_dependency_wait();
  if (weight >= job.splitting.weights) return;
  double sum = 0;
  for (int split = threadIdx.x % WARP; split < job.splitting.splits; split += WARP)
    sum += job.partials[weight * job.splitting.splits + split];
  sum = sum_in_warp(sum);
  if (threadIdx.x % WARP == 0) job.result[weight] = convert<T>(static_cast<float>(sum));
}

template <typename T>
cudaError_t launch_correlation(const ConvolutionPlan &plan, void *scratch, cudaStream_t stream) {
  constexpr decltype(&correlate<T, 1, 1>) kernels[] = KERNELS(correlate, T);
  Geometry geometry(plan.problem);
  Images<T> y = geometry.of<T>(plan, CONVOLUTION_Y);
  Splitting splitting(geometry, y.side);
  Correlation<T> job = {geometry,
                        splitting,
                        geometry.of<T>(plan, CONVOLUTION_X),
                        y,
                        static_cast<T *>(plan.data[CONVOLUTION_W]),
                        static_cast<float *>(scratch)};
  int64_t warps = int64_t{splitting.splits} * splitting.tasks.count;
  cudaError_t error = launch_dependent(kernels[geometry.kernel_for(geometry.outputs)],
                                       walk_grid(warps * WARP), stream, job);
  return error ? error
               : launch_dependent(add_splits<T>, walk_grid(int64_t{splitting.weights} * WARP),
                                  stream, job);
}

template <typename T> cudaError_t launch_sweep(const ConvolutionPlan &plan, cudaStream_t stream) {
  constexpr decltype(&sweep<T, 1, 1>) kernels[] = KERNELS(sweep, T);
  Geometry geometry(plan.problem);
  bool writes_x = plan.problem.written == CONVOLUTION_X;
  Images<T> result = geometry.of<T>(plan, plan.problem.written);
  int channels = writes_x ? geometry.inputs : geometry.outputs;
  Nesting planes(geometry.images, geometry.groups, channels / geometry.block_of(channels));
  int gap = writes_x ? geometry.axis[0].stride : 1;
  int strips = std::min(gap, result.side[0]) * ceil_div(result.side[0], gap * STRIP);
  Nesting pixels(planes.count, strips, result.side[1]);
  return launch_dependent(kernels[geometry.kernel_for(channels)], walk_grid(pixels.count), stream,
                          {geometry, geometry.of<T>(plan, writes_x ? CONVOLUTION_Y : CONVOLUTION_X),
                           result, static_cast<const T *>(plan.data[CONVOLUTION_W]),
                           static_cast<const T *>(plan.bias), writes_x, pixels, planes});
}

} // namespace

size_t direct_convolution_scratch_bytes(const ConvolutionPlan *plan) {
  if (plan->problem.written != CONVOLUTION_W) return 0;
  Geometry geometry(plan->problem);
  Splitting splitting(geometry, geometry.of<float>(*plan, CONVOLUTION_Y).side);
  return sizeof(float) * splitting.splits * splitting.weights;
}

cudaError_t launch_direct_convolution(const ConvolutionPlan *plan, void *scratch,
                                      cudaStream_t stream) {
  return with_float_dtype(plan->problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (std::is_same_v<T, double>)
      return cudaErrorNotSupported;
    else
      return plan->problem.written == CONVOLUTION_W ? launch_correlation<T>(*plan, scratch, stream)
                                                    : launch_sweep<T>(*plan, stream);
  });
}
