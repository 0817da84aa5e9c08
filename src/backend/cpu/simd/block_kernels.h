// The inner loops of loop nests, which compute with blocks of rows and lanes, and move them.
#pragma once

#include <array>
#include <bit>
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

const MapKernels& map_kernels(Isa isa);
const MoveKernels& move_kernels(Isa isa);

}  // namespace keel::core::cpu
