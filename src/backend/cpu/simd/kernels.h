// The inner loops of the CPU backend, each compiled for every Isa. None touches memory beyond the
// elements that it is given.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/simd/isa.h"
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

// Up to kTileRows rows of a matrix product, by one panel of columns:
//   out = clamp(leak(start + a * b + residual))
// A row of `a` comes in segments, which for a convolution are the taps of its window.
constexpr int64_t kTileRows = 6;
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
  uintptr_t upcoming = 0;  // An address to prefetch from: one vector for each row of `b`.

  int64_t first_column = 0;  // Added to `bias` and to the rows of `out` and `residual`.
  float* const* out = nullptr;
  bool resumes = false;         // Starts from what `out` holds.
  const float* bias = nullptr;  // Otherwise starts from this, or from 0.
  const float* const* residual = nullptr;
  bool leaks = false;
  bool clamps = false;
  float slope = 1;
  float low = 0;
  float high = 0;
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
  int64_t depthwise_columns;
  void (*multiply)(const ProductTile&);
  // Each column has its own element of `a`, next to that of the column before. The depth is 1.
  void (*multiply_depthwise)(const ProductTile&);
  void (*softmax)(const SoftmaxStep&);
};

const MapKernels& map_kernels(Isa isa);
const MoveKernels& move_kernels(Isa isa);
const MatrixKernels& matrix_kernels(Isa isa);

struct Kernels {
  const MapKernels& map;
  const MoveKernels& move;
  const MatrixKernels& matrix;

  explicit Kernels(Isa isa)
      : map(map_kernels(isa)), move(move_kernels(isa)), matrix(matrix_kernels(isa)) {}
};

}  // namespace keel::core::cpu
