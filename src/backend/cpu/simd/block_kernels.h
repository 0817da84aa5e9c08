// The inner loops of loop nests, which compute with blocks of rows and lanes, and move them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>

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
  static constexpr size_t kMostOperands = 5;

  Grid out;
  std::array<Grid, kMostOperands> in;
  int64_t rows;
  int64_t lanes;
  Meaning meaning;
};
using MapKernel = void (*)(const MapCall&);

// Common formulas that take one pass over a block. Those in capitals are the same all over it, and
// not NaN. Products are rounded before they are added.
enum class Compound : uint8_t {
  MultiplyAdd,       // a * b + c
  SumOfProducts,     // a * b + c * d
  SubtractMultiply,  // (a - b) * c
  Normalise,         // (a - b) * c * d + e
  ExpOfDifference,   // exp(a - b)
  Leak,              // a < 0 ? a * b : a
  Clamp,             // clamp(a * B + C, D, E)
  HardSwish,         // a * clamp(a * B + C, D, E)
  Silu,              // a * sigmoid(a)
  Swish,             // a * sigmoid(a * B)
  Mish,              // a * tanh(softplus(a))
  TanhGelu,          // a * B * (tanh((a + a * a * a * C) * D) + 1)
  Rescale,           // float(a) * b + c, of an int32 `a`
  Quantise,          // The byte clamp(round(a * B) + C, D, E), where C, D and E are small integers.
  QuantiseQuotient,  // The same of a / B, where B is positive and far from overflow and underflow.
  DequantiseU8,      // (float(a) - B) * C
  DequantiseI8,      // The same of a signed byte.
  Unnormalise,       // ((a + B) * C - D) * E, as a sampling grid becomes positions
  Within,            // B <= a && a < C
  IntegerOrZero,     // int32(a ? b : 0)
};

// clamp(x < 0 ? slope * x : x, low, high), less the steps that would change nothing.
struct RampSteps {
  bool leaks = false;
  bool clamps = false;
  bool has_ceiling = false;
  float slope = 1;
  float low = 0;
  float high = 0;
};

// The usual epilogue of a quantised layer, in one pass: quantise(ramp(sums * scale + bias)).
struct RequantiseCall {
  bool has_integer_sums;
  RampSteps ramp;
  Compound quantiser;              // Quantise or QuantiseQuotient,
  std::array<float, 4> constants;  // and its B to E.
  Grid out;
  Grid sums;
  const float* scale;  // One for each lane, as is any bias.
  const float* bias;
  int64_t rows;
  int64_t lanes;
};

// Each row of `out` is a weighted sum of a pair of rows of float32, which lie anywhere, or of two
// such sums. It rounds as SumOfProducts does.
struct BlendCall {
  static constexpr int kMostTaps = 4;

  Grid out;
  int64_t rows;
  int64_t lanes;
  int taps;
  // By tap, and then by row.
  std::array<const float*, kMostTaps> weights;
  std::array<const float* const*, kMostTaps> addresses;
  std::array<const float*, 2> pair_weights;  // If there are two pairs.
};

// Sums, minima or maxima of float32 whose lanes lie side by side.
struct CombineCall {
  Op op;
  float* out;
  Grid in;
  // Unless this is null, the terms are squared distances from it. It has no more elements than
  // `out`.
  Grid centres;
  int64_t rows;
  int64_t lanes;
};

// Each element of `out` combines those of `in` at some offsets from its own place. Both are
// float32, with lanes side by side.
struct WindowCall {
  Op op;
  Grid out;
  Grid in;
  std::span<const int64_t> offsets;
  int64_t rows;
  int64_t lanes;
};

struct MapKernels {
  // For Select, Cast and the arithmetic. Null for those that are too rare to be vectorised.
  MapKernel (*find)(Meaning);
  MapKernel (*compound)(Compound);
  // Of int32 or int64.
  MapKernel (*multiply_add)(DType);
  MapKernel (*shift_down)(DType);  // Keeps the sign.
  // As sizes are divided. Nothing fails, since an index that is masked off may be anything.
  MapKernel (*floor_divide)(DType);
  void (*requantise)(const RequantiseCall&);
  void (*blend_rows)(const BlendCall&);
  void (*combine_lanes)(const CombineCall&);  // Has a result for each row.
  void (*combine_rows)(const CombineCall&);   // Has one for each lane.
  void (*combine_windows)(const WindowCall&);
  int64_t vector_lanes;
};

// The elements of a block that lie anywhere in a buffer, or nowhere. Element (row, lane) is at
// row_offsets + lane_offsets + row * row_stride + lane * lane_stride, if both masks allow it.
struct Scattered {
  Grid memory;
  Grid row_offsets;   // One for each row; null for 0.
  Grid lane_offsets;  // Null for 0.
  Grid row_mask;      // int32, the same for all lanes; null for true.
  Grid lane_mask;     // int32; null for true.
  bool is_wide;  // Whether offsets are int64. If not, they and the lanes' strides sum in int32.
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
  // The same in 32-bit words, by steps of 1.
  void (*count_int32)(void* to, int64_t first, int64_t length);
  // The address of each row of float32, or `instead` if it is masked off. Rows have int32 offsets,
  // and lanes no offsets or mask.
  void (*locate)(const float** to, const Scattered& from, int64_t rows, const float* instead);
  bool (*is_all_true)(const Grid& mask, int64_t rows, int64_t lanes);

  const OfSize& of(DType type) const {
    return sizes[std::countr_zero(static_cast<uint64_t>(size_of(lane_type(type))))];
  }
};

const MapKernels& map_kernels(Isa isa);
const MoveKernels& move_kernels(Isa isa);

}  // namespace keel::core::cpu
