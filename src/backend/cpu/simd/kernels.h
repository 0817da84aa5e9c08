// The inner loops of the CPU backend, each compiled for every Isa. None touches memory beyond the
// elements that it is given.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cpu/simd/block_kernels.h"
#include "backend/cpu/simd/isa.h"
#include "base/box.h"

namespace keel::core::cpu {

constexpr int64_t kTileRows = 6;
constexpr int64_t kEvenRows = 24;  // Tiles of every width fill this many.

// A panel that a product fetches into the cache as it goes, for a later one. The address moves on
// by the step for each row of `b` that each tile reads.
struct Prefetch {
  uintptr_t address = 0;
  int64_t step = 0;

  // Spreads a panel evenly over the tiles of `rows`. Too few tiles fetch only its start.
  static int64_t step_for(int64_t width, int64_t rows) {
    const int64_t tiles = std::max<int64_t>(rows / kTileRows, 4);
    return (width * int64_t{sizeof(float)} + tiles - 1) / tiles;
  }
  Prefetch after(int64_t rows, int64_t depth) const {
    return {address + rows * depth * step / kTileRows, step};
  }
  Prefetch moved_by(int64_t elements) const { return {address + elements * sizeof(float), step}; }
};

// What is added to each byte of `a` before it is multiplied. The bias makes up for it.
struct ByteShift {
  int flip = 0;   // 128 or -128 gives the instruction's type.
  int floor = 0;  // Then this is taken off, to make most of them small. At most 128.

  int added() const { return flip - floor; }
};

// Some rows of a matrix product, by some panels of columns:
//   out = ramp(a * b + bias + residual)
// The bias comes after the sum, as each term would otherwise be rounded to the bias's last bit.
// A row of `a` comes in segments, which for a convolution are the taps of its window.
struct ProductBlock {
  int64_t rows = 0;
  int64_t panels = 1;
  int64_t columns = 0;  // Of each panel.

  const float* const* a = nullptr;  // a[segment * a_pitch + row]
  int64_t a_pitch = 0;
  int64_t a_shift = 0;   // Added to each of those pointers.
  int64_t a_stride = 1;  // Along a segment.
  int64_t segments = 1;
  int64_t depth = 0;  // Of each segment.
  // A segment of zeros, which a tile skips if all its rows have it.
  const float* padding = nullptr;
  ByteShift shift;

  const float* b = nullptr;  // Rows padded to whole vectors.
  int64_t b_pitch = 0;
  int64_t panel_pitch = 0;
  Prefetch upcoming;  // For the first panel.
  int64_t upcoming_pitch = 0;

  int64_t first_column = 0;  // Added to the rows of `out` and `residual`.
  float* const* out = nullptr;
  bool resumes = false;  // Then what `out` holds is part of the sum.
  const float* bias = nullptr;
  const float* const* residual = nullptr;
  RampSteps ramp;
};
using BlockKernel = void (*)(const ProductBlock&);

// out (+)= a * b, with any number of rows. The rows of `b` and `out` are whole vectors.
struct DenseProduct {
  Grid a;
  const float* b;
  int64_t b_pitch;
  float* out;
  int64_t out_pitch;
  int64_t rows;
  int64_t depth;
  int64_t columns;  // No more than a panel has.
  bool resumes;
  Prefetch upcoming;

  // It may be the first of several, whose operands lie this far apart.
  int64_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
  int64_t out_step = 0;
};

// For 8-bit operands, of which every "float" of `a` and `b` holds four that follow one another in
// depth. Those of the bias and of `out` are int32. Sums are exact on every processor.
constexpr int64_t kDeepestByteBlock = 256;  // Over all its segments.
struct ByteKernels {
  DType native = DType::U8;        // The type of `a` that the instruction takes.
  bool saturates = false;          // Then it is fastest on small bytes, which a floor may help.
  BlockKernel multiply = nullptr;  // Its rows of `out` are whole vectors.
  // Makes `depth` rows of such a `b` from four times as many rows of bytes. `bias` gets the sum of
  // each column, times the factor.
  void (*interleave)(float* to, const void* from, int64_t depth, int64_t width, int factor,
                     float* bias) = nullptr;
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
  int64_t panel_columns;         // The fastest width, and the most for bytes.
  int64_t widest_panel_columns;  // The most for floats.
  BlockKernel multiply;
  void (*multiply_dense)(const DenseProduct&);
};

struct AttentionKernels {
  void (*softmax)(const SoftmaxStep&);
};

// A stretch of one line of a depthwise convolution or a pool. Channels lie side by side.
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
  int64_t input_offset = 0;  // Added to each source.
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

// Along one axis, Winograd's method makes four outputs of a filter from a product at each of
// `taps + 3` points. An axis of one tap is left as it is.
constexpr int winograd_outputs(int64_t taps) { return taps == 1 ? 1 : 4; }
constexpr int winograd_points(int64_t taps) {
  return winograd_outputs(taps) + static_cast<int>(taps) - 1;
}

// The transforms of some rows: a matrix for each point, whose rows are padded to whole vectors.
struct Transformed {
  float* data;
  int64_t pitch;  // From point to point.
  int64_t row_pitch = 0;
};

// The offsets of a tile's first pixels, and a bit `8 * y + x` for each that lies inside the image.
struct WinogradTile {
  int64_t input;
  int64_t out;
  int64_t residual;
  uint64_t inputs_inside;
  uint64_t outputs_inside;
};

// The strides are between the pixels of a tile.
struct WinogradImage {
  float* data = nullptr;
  int64_t y_stride = 0;
  int64_t x_stride = 0;
};

struct WinogradResult {
  WinogradImage out;
  int64_t channels;
  const float* bias = nullptr;
  WinogradImage residual;
  RampSteps ramp;
};

// For filters of one shape. Each tile has a row of what is Transformed.
struct WinogradTransforms {
  int64_t taps_down;
  int64_t taps_across;
  void (*spread_inputs)(std::span<const WinogradTile>, WinogradImage from, int64_t channels,
                        Transformed to);
  // For `count` filters, in whole vectors.
  void (*spread_weights)(const float* taps, int64_t tap_pitch, int64_t count, Transformed to);
  // Says whether the sums were all finite.
  bool (*collect_outputs)(std::span<const WinogradTile>, Transformed sums,
                          const WinogradResult& to);
};
using WinogradKernels = std::array<WinogradTransforms, 5>;

const MatrixKernels& matrix_kernels(Isa isa);
const AttentionKernels& attention_kernels(Isa isa);
const SlidingKernels& sliding_kernels(Isa isa);
const WinogradKernels& winograd_kernels(Isa isa);
ByteKernels byte_kernels(Isa isa);
struct AmxKernels;
const AmxKernels* amx_kernels(Isa isa);  // Null without AMX.

struct Kernels {
  const MapKernels& map;
  const MoveKernels& move;
  const MatrixKernels& matrix;
  const AttentionKernels& attention;
  const SlidingKernels& sliding;
  const WinogradKernels& winograd;
  ByteKernels bytes;
  const AmxKernels* amx;

  explicit Kernels(Isa isa)
      : map(map_kernels(isa)),
        move(move_kernels(isa)),
        matrix(matrix_kernels(isa)),
        attention(attention_kernels(isa)),
        sliding(sliding_kernels(isa)),
        winograd(winograd_kernels(isa)),
        bytes(byte_kernels(isa)),
        amx(amx_kernels(isa)) {}
};

}  // namespace keel::core::cpu
