// A depthwise convolution of channels-last images, on register tiles. A thread computes kTileY x
// kTileX pixels of kChannels neighbouring channels. It loads and widens each line of its input
// patch once, and applies every filter row that meets that line, so most of its instructions are
// FMAs. Consecutive threads take consecutive channels, so that their accesses coalesce.
//
// matrix/depthwise.cpp writes Config.
#include "backend/cuda/kernels/depthwise_params.h"
#include "backend/cuda/kernels/epilogue.cuh"

namespace keel::kernels {

INLINE void multiply_add(float& sum, float a, float b) { sum = fmaf(a, b, sum); }
INLINE void multiply_add(int& sum, int a, int b) { sum += a * b; }

template <class Accumulator, int kCount, class Stored>
INLINE void widen_each(Accumulator (&to)[kCount], const Vector<Stored, kCount>& from) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) to[i] = widen(from.at[i]);
}

template <class Config>
__global__ void __launch_bounds__(kDepthwiseThreads) depthwise(const DepthwiseParams p) {
  using Accumulator = typename Config::Accumulator;
  using Out = typename Config::Out;
  constexpr int kChannels = Config::kVectorWidth, kTileX = Config::kTileX, kTileY = Config::kTileY;
  constexpr int kTapsX = Config::kTapsX, kTapsY = Config::kTapsY;
  constexpr u32 kVectors = Config::kAllChannels / kChannels;
  // The patch's lines are kDilationY apart. If that is not 1, the tile has only one line. Columns
  // that no tap reads are never loaded, as nothing uses them.
  constexpr int kLines = (kTileY - 1) * Config::kStrideY + kTapsY;
  constexpr int kColumns = (kTileX - 1) * Config::kStrideX + (kTapsX - 1) * Config::kDilationX + 1;
  constexpr int kUnrolledLines = Config::kUnrollsLines ? kLines : 1;

  const u32 thread = block_index(p.is_reversed) * kDepthwiseThreads + threadIdx.x;
  const int vector = thread % kVectors;
  int image = thread / kVectors;
  const int x = divide(image, p.tiles_x) * kTileX, y = divide(image, p.tiles_y) * kTileY;
  const int left = x * Config::kStrideX - p.pad_left, top = y * Config::kStrideY - p.pad_top;
  const auto* weights = (const typename Config::Weight*)p.weights + vector * kChannels;
  const auto* patch = (const typename Config::In*)p.in + image * p.in_pitches.image +
                      top * p.in_pitches.line + (i64)left * Config::kInPitch + vector * kChannels;
  wait_for_prior_kernels();
  if (image >= p.live_images.within(p.images)) return;

  const auto has_line = [&](int line) {
    return line < kLines && (u32)(top + line * Config::kDilationY) < (u32)p.in_height;
  };
  struct Line {
    Vector<typename Config::In, kChannels> pixels[kColumns];
  };
  const auto fetch = [&](int line) {
    const auto* from = patch + line * Config::kDilationY * p.in_pitches.line;
    Line fetched;
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      fetched.pixels[i] = load_vector<kChannels>(
          from + i * Config::kInPitch, has_line(line) && (u32)(left + i) < (u32)p.in_width);
    return fetched;
  };

  Accumulator sums[kTileY][kTileX][kChannels] = {};
  // Each filter row is loaded for the tile's first line, and kept until its last has used it.
  Accumulator filter[Config::kUnrollsLines ? kTapsY : 1][kTapsX][kChannels];
  Line next = fetch(0);
#pragma unroll kUnrolledLines
  for (int line = 0; line < kLines; ++line) {
    const Line fetched = next;
    next = fetch(line + 1);
#pragma unroll
    for (int tap_x = 0; line < kTapsY && tap_x < kTapsX; ++tap_x)
      widen_each(
          filter[Config::kUnrollsLines ? line : 0][tap_x],
          load_vector<kChannels>(weights + (line * kTapsX + tap_x) * Config::kAllChannels, true));
    // The branch also keeps the compiler from starting all the loads at once. That is best for a
    // small patch, and spills a large one.
    if (Config::kSkipsPadding && !has_line(line)) continue;
    Accumulator pixels[kColumns][kChannels];
#pragma unroll
    for (int i = 0; i < kColumns; ++i) widen_each(pixels[i], fetched.pixels[i]);
#pragma unroll
    for (int row = 0; row < kTileY; ++row) {
      const int tap_y = line - row * Config::kStrideY;
      if (tap_y < 0 || tap_y >= kTapsY) continue;
#pragma unroll
      for (int tap_x = 0; tap_x < kTapsX; ++tap_x)
#pragma unroll
        for (int i = 0; i < kTileX * kChannels; ++i) {
          const int column = i / kChannels, channel = i % kChannels;
          multiply_add(sums[row][column][channel],
                       pixels[column * Config::kStrideX + tap_x * Config::kDilationX][channel],
                       filter[Config::kUnrollsLines ? tap_y : 0][tap_x][channel]);
        }
    }
  }

  // A pixel beyond the edge is clamped to it, so that the epilogue can load for it, and is not
  // stored. All loads come before the stores, so that their latencies overlap.
  EpilogueResults<Config> results[kTileY * kTileX];
#pragma unroll
  for (int i = 0; i < kTileY * kTileX; ++i) {
    const i64 residual = image * p.residual_pitches.image +
                         least(y + i / kTileX, p.out_height - 1) * p.residual_pitches.line +
                         (i64)least(x + i % kTileX, p.out_width - 1) * Config::kResidualPitch;
    EpilogueOperands<Config> operands;
    operands.load(p.epilogue_inputs, {(i64)((u64)residual / kChannels)}, vector);
    results[i] = operands.finish(sums[i / kTileX][i % kTileX]);
  }
  Out* out = (Out*)p.out + image * p.out_pitches.image + y * p.out_pitches.line +
             (i64)x * Config::kOutPitch + vector * kChannels;
#pragma unroll
  for (int i = 0; i < kTileY * kTileX; ++i)
    results[i].store(y + i / kTileX < p.out_height && x + i % kTileX < p.out_width,
                     out + i / kTileX * p.out_pitches.line + i % kTileX * Config::kOutPitch, 0);
}

}  // namespace keel::kernels
