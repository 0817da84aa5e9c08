// The host's side of kernels/warp_math.cuh: what each kind of multiplication takes, and costs.
#pragma once

#include <optional>

#include "backend/cuda/driver/card.h"
#include "backend/cuda/kernels/tiled_params.h"
#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda::tiled {

using kernels::MathKind;

constexpr int64_t kMostRegisters = 255;  // Of a thread.

const char* name_of(MathKind kind);

struct Math {
  // Empty if the card cannot multiply the request's operands that way, at its precision. The card
  // must outlive the result.
  static std::optional<Math> of(MathKind kind, const Card& card, const Request& request);

  // What an operand is held as in shared memory. Without tensor cores, narrow floats are widened.
  DType shared_type(DType stored) const {
    return kind == MathKind::Simt && is_float(stored) ? DType::F32 : stored;
  }
  int64_t shared_bytes() const { return size_of(shared_type(dtype)); }
  // The template in kernels/warp_math.cuh that lays out rows in shared memory, and its pitch.
  const char* layout() const;
  int64_t row_pitch(int64_t row_bytes) const;
  // The registers of a thread for a warp's tile of sums, and for one slice of its operands.
  int64_t sum_registers(int64_t rows, int64_t columns) const;
  int64_t fragment_registers(int64_t rows, int64_t columns) const;
  // The multiply-adds that an SM can sustain in a clock.
  double rate() const;
  // The minimum blocks per SM for __launch_bounds__, from an estimate of a thread's registers. Too
  // high a value causes spills.
  int64_t least_blocks_per_sm(int64_t threads, int64_t registers, int64_t shared_bytes) const;

  MathKind kind = MathKind::Simt;
  DType dtype = DType::F32;  // Of the first operand, as it is stored.
  const Card* card = nullptr;
};

// How many blocks fit on an SM, from 1 to 8.
int64_t occupancy(const Card& card, int64_t threads, int64_t registers, int64_t shared_bytes);

}  // namespace keel::core::cuda::tiled
