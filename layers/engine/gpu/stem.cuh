// VGG's first convolution (3 x 3, from 3 channels to 64, with ReLU) in bf16. It has little
// arithmetic and the net's largest output, so each kernel here touches that output only once.
//
// A warp takes 16 pixels at a time through tensor-core products. A pixel's window is 27 columns,
// then a column of ones (which yields the bias gradient), padded to 32. The fragments' layout is
// that of PTX's mma.m16n8k16, where a lane is one of 4 members of one of 8 quads.
#pragma once

#include "engine/gpu/activation.cuh"

namespace caffe {

struct Stem {
  static constexpr int kTaps = 27, kColumns = 32, kChannels = 64, kPixels = 16, kWarps = 8;

  static bool Covers(const BlockShape& shape) {
    return shape.input.channels == 3 && shape.convolved.channels == kChannels &&
           shape.kernel == 3 && shape.pad == 1 && shape.stride == 1 && shape.relu && !shape.pool;
  }

  // One column of the window: where its value is, and the bit of Inside() that it needs.
  struct Column {
    int offset;
    unsigned needs, otherwise;
  };
  __device__ Column ColumnAt(int column) const {
    constexpr unsigned kOne = 0x3f80;
    return {(column / 9 - 1) * shape.width * 3 + column % 9 - 3,
            column < kTaps ? 1u << column / 3 : 0, column == kTaps ? kOne : 0};
  }
  // A bit for each of the 9 neighbours that lies in the image.
  __device__ unsigned Inside(unsigned pixel) const {
    const unsigned x = pixel % shape.width, y = pixel / shape.width % shape.height;
    const unsigned across = (x > 0 ? 0111 : 0) | 0222 | (x + 1 < shape.width ? 0444 : 0);
    const unsigned down = (y > 0 ? 0007 : 0) | 0070 | (y + 1 < shape.height ? 0700 : 0);
    return pixel < pixels ? across & down : 0;
  }
  __device__ unsigned Bits(unsigned pixel, unsigned inside, const Column& column) const {
    return inside & column.needs ? input[int(pixel * 3) + column.offset] : column.otherwise;
  }

  static __device__ void MultiplyAdd(const unsigned (&a)[4], unsigned b0, unsigned b1,
                                     float (&sum)[4]) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#elif defined(CUDA_STAND_IN)
    stand_in::MultiplyAdd(a, b0, b1, sum);
#else
    __trap();
#endif
  }

  ImageShape shape;
  unsigned pixels;
  const uint16_t* input;  // pixels x 3
};

// Rows are pixels. Channels are dealt so that a lane ends up with whole groups of 8.
static __global__ void __launch_bounds__(32 * Stem::kWarps, 2)
    StemForward(Stem stem, const unsigned* __restrict__ weights /* 64 x 16 pairs */,
                const float* __restrict__ bias /* or null */, Group<Bf16>* __restrict__ output,
                uint8_t* __restrict__ positive /* a bit a value */) {
  const int quad = threadIdx.x / 4, member = threadIdx.x % 4;
  Stem::Column columns[8];
  unsigned filters[8][4];
  float biases[2][kGroup];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    columns[i] = stem.ColumnAt(i / 2 * 8 + 2 * member + i % 2);
    const int channel = i / 4 * 32 + quad / 2 * kGroup + i % 4 * 2 + quad % 2;
#pragma unroll
    for (int j = 0; j < 4; ++j) filters[i][j] = weights[channel * 16 + 4 * j + member];
    biases[0][i] = bias ? bias[member * kGroup + i] : 0;
    biases[1][i] = bias ? bias[32 + member * kGroup + i] : 0;
  }
  for (unsigned first = (blockIdx.x * Stem::kWarps + threadIdx.y) * Stem::kPixels;
       first < stem.pixels; first += gridDim.x * Stem::kWarps * Stem::kPixels) {
    unsigned windows[2][4];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const unsigned pixel = first + quad + 8 * row, inside = stem.Inside(pixel);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        windows[j / 2][j % 2 * 2 + row] = stem.Bits(pixel, inside, columns[2 * j]) |
                                          stem.Bits(pixel, inside, columns[2 * j + 1]) << 16;
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Group<Bf16> results[2];
      unsigned bits[2] = {};
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float even = biases[half][2 * pair], odd = biases[half][2 * pair + 1];
        const unsigned (&filter)[4] = filters[4 * half + pair];
        float sum[4] = {even, odd, even, odd};
        Stem::MultiplyAdd(windows[0], filter[0], filter[1], sum);
        Stem::MultiplyAdd(windows[1], filter[2], filter[3], sum);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          const float low = fmaxf(sum[2 * row], 0), high = fmaxf(sum[2 * row + 1], 0);
          reinterpret_cast<__nv_bfloat162*>(&results[row])[pair] = __floats2bfloat162_rn(low, high);
          bits[row] |= ((low > 0) | (high > 0) << 1) << 2 * pair;
        }
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const unsigned pixel = first + quad + 8 * row, group = pixel * 8 + 4 * half + member;
        if (pixel < stem.pixels) output[group] = results[row], positive[group] = bits[row];
      }
    }
  }
}

// Rows are the window's columns, and pixels are summed over. Quad q has channels 8q to 8q + 7.
static __global__ void __launch_bounds__(32 * Stem::kWarps, 2)
    StemGradient(Stem stem, const uint4* __restrict__ output_diff,
                 const uint8_t* __restrict__ positive,
                 float* __restrict__ weight_sums /* gridDim x 64 x 3 x 3 x 3 */,
                 float* __restrict__ bias_sums /* gridDim x 64 */) {
  const int quad = threadIdx.x / 4, member = threadIdx.x % 4;
  Stem::Column columns[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) columns[i] = stem.ColumnAt(quad + 8 * i);
  float sums[2][kGroup][4] = {};
  for (unsigned first = (blockIdx.x * Stem::kWarps + threadIdx.y) * Stem::kPixels;
       first < stem.pixels; first += gridDim.x * Stem::kWarps * Stem::kPixels) {
    uint4 diffs[4];
    unsigned bits[4], windows[2][4] = {};
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const unsigned pixel = first + p / 2 * 8 + 2 * member + p % 2, inside = stem.Inside(pixel);
      const unsigned group = min(pixel, stem.pixels - 1) * 8 + quad;
      diffs[p] = output_diff[group];
      bits[p] = inside ? positive[group] : 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        windows[i / 2][p / 2 * 2 + i % 2] |= stem.Bits(pixel, inside, columns[i]) << p % 2 * 16;
      }
    }
#pragma unroll
    for (int c = 0; c < kGroup; ++c) {
      unsigned pairs[2];
#pragma unroll
      for (int p = 0; p < 4; p += 2) {
        const unsigned both =
            __byte_perm((&diffs[p].x)[c / 2], (&diffs[p + 1].x)[c / 2], c % 2 ? 0x7632 : 0x5410);
        pairs[p / 2] = both & ((bits[p] | bits[p + 1] << 16) >> c & 0x10001) * 0xffff;
      }
      Stem::MultiplyAdd(windows[0], pairs[0], pairs[1], sums[0][c]);
      Stem::MultiplyAdd(windows[1], pairs[0], pairs[1], sums[1][c]);
    }
  }
  __shared__ float total[Stem::kChannels][Stem::kColumns + 1];
  for (int warp = 0; warp < Stem::kWarps; ++warp) {  // In turn, for a fixed order of addition.
    if (warp == threadIdx.y) {
#pragma unroll
      for (int i = 0; i < 2 * kGroup * 4; ++i) {
        const int half = i / 32, c = i / 4 % kGroup, place = i % 4;
        float& sum = total[(2 * member + place % 2) * kGroup + c][16 * half + place / 2 * 8 + quad];
        sum = (warp ? sum : 0) + sums[half][c][place];
      }
    }
    __syncthreads();
  }
  const int thread = threadIdx.y * 32 + threadIdx.x;
  for (int i = thread; i < Stem::kChannels * Stem::kTaps; i += 32 * Stem::kWarps) {
    const int tap = i % Stem::kTaps;
    weight_sums[blockIdx.x * Stem::kChannels * Stem::kTaps + i] =
        total[i / Stem::kTaps][tap % 9 * 3 + tap / 9];
  }
  if (thread < Stem::kChannels) {
    bias_sums[blockIdx.x * Stem::kChannels + thread] = total[thread][Stem::kTaps];
  }
}

class StemConvolver {
 public:
  explicit StemConvolver(const BlockShape& shape) : shape_(shape.input) {
    int device, processors;
    CUDA_CHECK(cudaGetDevice(&device));
    CUDA_CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
    blocks_ = 2 * processors;
  }

  void Forward(const void* input, const void* packed_weights, const float* bias, void* output) {
    StemForward<<<blocks_, dim3(32, Stem::kWarps)>>>(
        Over(input), static_cast<const unsigned*>(packed_weights), bias,
        static_cast<Group<Bf16>*>(output), positive_.Reserve<uint8_t>(shape_.pixels() * 8));
    CUDA_POST_KERNEL_CHECK;
  }

  void Backward(const void* input, const void* output_diff, GradientTarget weight_gradient,
                GradientTarget bias_gradient) {
    constexpr int kWeights = Stem::kChannels * Stem::kTaps;
    float* weight_sums = sums_.Reserve<float>(blocks_ * (kWeights + Stem::kChannels));
    float* bias_sums = weight_sums + blocks_ * kWeights;
    StemGradient<<<blocks_, dim3(32, Stem::kWarps)>>>(
        Over(input), static_cast<const uint4*>(output_diff), positive_.get<uint8_t>(), weight_sums,
        bias_sums);
    CUDA_POST_KERNEL_CHECK;
    SumColumns(weight_sums, blocks_, kWeights, weight_gradient);
    SumColumns(bias_sums, blocks_, Stem::kChannels, bias_gradient);
  }

 private:
  Stem Over(const void* input) const {
    return {shape_, unsigned(shape_.pixels()), static_cast<const uint16_t*>(input)};
  }

  const ImageShape shape_;
  int blocks_;
  Buffer positive_{Caffe::GPU}, sums_{Caffe::GPU};
};

}  // namespace caffe
