// A loop nest as a register program. Each instruction works on a whole block of rows and lanes.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backend/cpu/simd/block_kernels.h"
#include "base/checked.h"

namespace keel::core::cpu {

// The axes of the block that a value varies along, as bits. It is stored only for those.
using Span = uint8_t;
constexpr Span kUniform = 0;
constexpr Span kAlongRows = 1;
constexpr Span kAlongLanes = 2;

// A register from 0 up, or a constant from -2 down.
using Source = int;
constexpr Source kAbsent = -1;
constexpr Source constant_source(size_t index) { return -2 - static_cast<int>(index); }
constexpr size_t constant_index(Source source) { return -2 - source; }

// No block has more.
constexpr int64_t kMostLanes = 4096;

struct Instruction {
  enum class Kind : uint8_t {
    Map,           // out = kernel(in...)
    Offset,        // out = in[0] * in[1] + in[2], all uniform int64: most of what addresses take
    Spread,        // out = in[0], repeated over the span
    Count,         // out = in[0] + the position along the span's one axis
    Load,          // out = input `slot` at the place, or in[kValue] where it is masked off
    Locate,        // out = the address of each row of that
    Blend,         // out = a weighted sum of such rows
    Window,        // out = the elements at offsets `window` from such a place, combined
    Store,         // The output at the place = in[kValue]
    CombineRows,   // out = kernel over the rows of in[0], or of (in[0] - in[1])^2
    CombineLanes,  // The same over the lanes
    Check,         // Raises fault `slot` unless all of in[0] is true.
    Enter,         // Starts inner loop `slot`, whose counter is `out`.
    Repeat,        // Ends it. The counter is in[0].
  };
  // A place is given as for Scattered, from a uniform int64 base. With an output offset, `out` lies
  // in the output itself.
  enum Role : uint8_t {
    kBase,
    kRowOffsets,
    kLaneOffsets,
    kRowMask,
    kLaneMask,
    kValue,
    // A Blend has a weight and an address for each tap, and may have a weight for each pair.
    kPairWeights = 2 * BlendCall::kMostTaps,
    kOutputOffset = kPairWeights + 2
  };
  using Sources = std::array<Source, kOutputOffset + 1>;

  static constexpr Sources no_sources() {
    Sources none;
    none.fill(kAbsent);
    return none;
  }

  Kind kind = Kind::Map;
  Span span = kUniform;
  Meaning meaning;  // `to` is the type of what is made or moved.
  MapKernel kernel = nullptr;
  Source out = kAbsent;
  Sources in = no_sources();
  int operands = 0;  // How many of those a Map or a Blend has.
  int slot = 0;
  int window = 0;
  int64_t row_stride = 0;
  int64_t lane_stride = 0;
};

struct Loop {
  int64_t extent = 1;
  int64_t step = 1;
  Span axis = kUniform;  // That of the block, if the loop moves it.
  Source counter = kAbsent;
  size_t entry = 0;  // The first instruction that runs again when the counter changes.
  int variable = 0;  // The id of the nest's.
};

struct Code {
  std::vector<Instruction> instructions;
  std::vector<uint64_t> constants;
  std::vector<std::vector<int64_t>> windows;
  // Their iterations are independent, and they all end where the code does. Outermost first.
  std::vector<Loop> outer_loops;
  std::vector<Loop> inner_loops;
  std::vector<Loop> single_loops;  // Those that one block covers, which need no counter.
  int64_t rows = 1;
  int64_t lanes = 1;
  int64_t output_row_stride = 0;
  DType index_type = DType::I64;  // Of counts and offsets that vary within a block.
  // Scratch memory starts with a Grid for each register.
  std::vector<int64_t> register_offsets;
  int64_t scratch_bytes = 0;

  // Makes an outer loop of the nest end at no more than the extent that it was compiled for.
  void shorten(int variable, int64_t extent) {
    for (Loop& loop : outer_loops)
      if (loop.variable == variable) loop.extent = extent;
    for (const Loop& loop : single_loops)
      if (loop.variable == variable) (loop.axis == kAlongRows ? rows : lanes) = extent;
  }
  // Of the outer loops together.
  int64_t iterations() const {
    int64_t count = 1;
    for (const Loop& loop : outer_loops)
      count = checked_mul(count, ceil_div(loop.extent, loop.step));
    return count;
  }
  int64_t elements(Span span) const {
    return (span & kAlongRows ? rows : 1) * (span & kAlongLanes ? lanes : 1);
  }
};

}  // namespace keel::core::cpu
