// The inner loops of the CPU backend, each compiled for every Isa. None touches memory beyond the
// elements that it is given.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cpu/simd/isa.h"
#include "base/box.h"
#include "graph/scalar_op.h"

namespace keel::core::cpu {

// Rows of lanes. Strides count elements; one of 0 repeats them.
struct Grid {
  void* data;
  int64_t row_stride;
  int64_t lane_stride;

  template <typename T>
  T* row(int64_t index) const {
    return static_cast<T*>(data) + index * row_stride;
  }
  Grid transposed() const { return {data, lane_stride, row_stride}; }
};

// Bools are computed with as int32, so that they line up with floats.
constexpr DType lane_type(DType type) { return type == DType::Bool ? DType::I32 : type; }

// What a kernel that serves many operations and types is to do.
struct Meaning {
  Op op = Op::Cast;
  DType from = DType::F32;
  DType to = DType::F32;
};

// out = f(in...), element by element. Lane strides are 1, or 0 for an input. `out` may be an input.
struct MapCall {
  Grid out;
  std::array<Grid, 3> in;
  int64_t rows;
  int64_t lanes;
  Meaning meaning;
};
using MapKernel = void (*)(const MapCall&);

struct MapKernels {
  // For Select, Cast and the arithmetic. Null for those that are too rare to be vectorised.
  MapKernel (*find)(Meaning);
  MapKernel multiply_add_f32;  // Rounds twice.
  MapKernel multiply_add_i64;
  MapKernel shift_down_i64;  // Keeps the sign.
  MapKernel clamp_f32;
  // out[row] = the sum, least or greatest of a row of float32 that lie side by side.
  void (*combine_lanes)(Op combine, const Grid& in, int64_t rows, int64_t lanes, float* out);
};

// The elements of a block that lie anywhere in a buffer, or nowhere. Element (row, lane) is at
// row_offsets + lane_offsets + row * row_stride + lane * lane_stride, if both masks allow it.
struct Scattered {
  Grid memory;
  Grid row_offsets;   // int64, the same for all lanes.
  Grid lane_offsets;  // int64; null for 0.
  Grid row_mask;      // int32, the same for all lanes; null for true.
  Grid lane_mask;     // int32; null for true.
};

struct MoveKernels {
  struct OfSize {
    // Any strides.
    void (*copy)(Grid to, Grid from, int64_t rows, int64_t lanes);
    // `to` has lanes side by side, and gets the element at `fill` where a mask is false.
    void (*gather)(const Grid& to, const Scattered& from, int64_t rows, int64_t lanes,
                   const void* fill);
    void (*scatter)(const Scattered& to, const Grid& from, int64_t rows, int64_t lanes);
  };
  std::array<OfSize, 4> sizes;
  // Writes first, first + step, ... as 64-bit words: indices, or addresses.
  void (*count)(void* to, int64_t first, int64_t step, int64_t length);

  const OfSize& of(DType type) const {
    return sizes[std::countr_zero(static_cast<uint64_t>(size_of(lane_type(type))))];
  }
};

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

const MapKernels& map_kernels(Isa isa);
const MoveKernels& move_kernels(Isa isa);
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
