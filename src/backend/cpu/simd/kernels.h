// The inner loops of the CPU backend, each compiled for every Isa. None touches memory beyond the
// elements that it is given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cpu/simd/block_kernels.h"
#include "backend/cpu/simd/isa.h"
#include "base/box.h"

namespace keel::core::cpu {

// clamp(x < 0 ? slope * x : x, low, high), less the steps that would change nothing.
struct RampSteps {
  bool leaks = false;
  bool clamps = false;
  float slope = 1;
  float low = 0;
  float high = 0;
};

// Some rows of a matrix product, by one panel of columns:
//   out = ramp(start + a * b + residual)
// A row of `a` comes in segments, which for a convolution are the taps of its window.
constexpr int64_t kTileRows = 6;
constexpr int64_t kEvenRows = 24;  // Tiles of every width fill this many.
struct ProductTile {
  int64_t rows = 0;
  int64_t columns = 0;

  const float* const* a = nullptr;  // a[segment * a_pitch + row]
  int64_t a_pitch = 0;
  int64_t a_shift = 0;   // Added to each of those pointers.
  int64_t a_stride = 1;  // Along a segment.
  int64_t segments = 1;
  int64_t depth = 0;  // Of each segment.

  const float* b = nullptr;  // Rows padded to whole vectors.
  int64_t b_pitch = 0;
  uintptr_t upcoming = 0;     // An address to prefetch from. It moves on by the step
  int64_t upcoming_step = 0;  // for each row of `b` and each kTileRows of `a`.

  int64_t first_column = 0;  // Added to the rows of `out` and `residual`.
  float* const* out = nullptr;
  bool resumes = false;         // Then what `out` holds is part of the start,
  const float* bias = nullptr;  // as is this.
  const float* const* residual = nullptr;
  RampSteps ramp;
};
using TileKernel = void (*)(const ProductTile&);

// out (+)= a * b, with any number of rows. `b` and `out` have rows of one pitch, in whole vectors.
struct DenseProduct {
  Grid a;
  const float* b;
  float* out;
  int64_t pitch;
  int64_t rows;
  int64_t depth;
  int64_t columns;  // No more than a panel has.
  bool resumes;
  int64_t prefetch_distance = 0;  // From `b` to the next one.
};

// For 8-bit operands, of which every "float" of `a` and `b` holds four that follow one another in
// depth. Those of the start and of `out` are int32. Sums are exact on every processor.
struct ByteKernels {
  DType flipped = DType::I8;  // The type of `a` that `multiply` does not take.
  TileKernel multiply = nullptr;
  TileKernel multiply_flipped = nullptr;  // Must start from what `interleave` gives.
  // Makes `depth` rows of such a `b` from four times as many rows of bytes.
  void (*interleave)(float* to, const int8_t* from, int64_t depth, int64_t width,
                     float* flipped_start) = nullptr;
};

// One step of a softmax down each column of `scores`, whose rows arrive a block at a time.
// Turns the scores into weights, and rescales `totals` and `sums` to the new `tops`.
struct SoftmaxStep {
  float* scores;
  int64_t score_rows;
  float* sums;
  int64_t sum_rows;
  float* tops;
  float* totals;
  int64_t columns;  // Whole vectors, and the pitch of the rows.
  bool is_last;     // Then divides the weights and sums by the totals.
};

struct MatrixKernels {
  int64_t vector_lanes;
  int64_t panel_columns;  // The most that a tile may have.
  TileKernel multiply;
  void (*multiply_dense)(const DenseProduct&);
  void (*softmax)(const SoftmaxStep&);
};

// A stretch of one line of a depthwise convolution or a pool. Channels lie side by side.
constexpr int64_t kSlidingPositions = 8;  // How many are computed together.
struct SlidingLine {
  // A line of the input that is under the window, and the weights of the first tap along it.
  struct Source {
    const float* inputs;
    const float* weights;
  };

  std::span<const Source> sources;
  int64_t channels;
  int64_t positions;
  int64_t first_input;  // What the first tap reads at the first position.
  int64_t input_size;
  int64_t taps;
  int64_t step;
  int64_t dilation;
  int64_t input_stride;
  int64_t weight_stride;

  float* out;
  int64_t out_stride;
  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  RampSteps ramp;
};

struct SlidingKernels {
  void (*weigh)(const SlidingLine&);
  void (*find_largest)(const SlidingLine&);  // Has no weights, bias, residual or ramp.
};

// Winograd's method makes 4x4 outputs of a 3x3 convolution from 6x6 inputs, in 36 products.
constexpr int kWinogradInputs = 6;
constexpr int kWinogradOutputs = 4;
constexpr int64_t kWinogradPoints = int64_t{kWinogradInputs} * kWinogradInputs;

// The 36 transforms of something, each padded to whole vectors.
struct Transformed {
  float* data;
  int64_t pitch;
};

// A square of pixels, of which only some may lie inside the image.
struct WinogradTile {
  float* image;
  int64_t corner = 0;
  int64_t y_stride;
  int64_t x_stride;
  Interval ys;
  Interval xs;
  int64_t channels;

  bool has(int64_t y, int64_t x) const { return ys.contains(y) && xs.contains(x); }
};

struct WinogradResult {
  WinogradTile tile;
  const float* bias = nullptr;
  const float* residual = nullptr;  // At the tile's corner.
  int64_t residual_y_stride = 0;
  int64_t residual_x_stride = 0;
  RampSteps ramp;
};

struct WinogradKernels {
  void (*spread_inputs)(const WinogradTile& from, Transformed to);
  // For `count` filters, in whole vectors.
  void (*spread_weights)(const float* taps, int64_t tap_pitch, int64_t count, Transformed to);
  // Says whether the sums were all finite.
  bool (*collect_outputs)(Transformed sums, const WinogradResult& to);
};

const MatrixKernels& matrix_kernels(Isa isa);
const SlidingKernels& sliding_kernels(Isa isa);
const WinogradKernels& winograd_kernels(Isa isa);
ByteKernels byte_kernels(Isa isa);

struct Kernels {
  const MapKernels& map;
  const MoveKernels& move;
  const MatrixKernels& matrix;
  const SlidingKernels& sliding;
  const WinogradKernels& winograd;
  ByteKernels bytes;

  explicit Kernels(Isa isa)
      : map(map_kernels(isa)),
        move(move_kernels(isa)),
        matrix(matrix_kernels(isa)),
        sliding(sliding_kernels(isa)),
        winograd(winograd_kernels(isa)),
        bytes(byte_kernels(isa)) {}
};

}  // namespace keel::core::cpu
