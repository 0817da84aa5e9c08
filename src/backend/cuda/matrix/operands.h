// Questions about a matrix step's operands that every provider asks.
#pragma once

#include <optional>
#include <span>

#include "backend/cuda/kernels/attention_operand.h"
#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/live_count.h"
#include "backend/cuda/kernels/prefetch.h"
#include "graph/primitives/epilogue.h"
#include "plan/problem.h"

namespace keel::core::cuda {

struct MergedAxis {
  int64_t size = 1;
  int64_t stride = 0;
};
// These axes of an operand, outermost first, as a single axis. Empty if their strides do not allow
// it.
std::optional<MergedAxis> merged(const OperandLayout& operand, const Axes& axes);

// The alignment in bytes of an operand's first element, in a buffer that is aligned to kAlignment.
int64_t alignment_of(const OperandLayout& operand, DType dtype);
// Whether the operand is contiguous along `inner`, and each such row starts on a multiple of 16
// bytes, as the TMA and vector loads need.
bool has_aligned_rows(const OperandLayout& operand, size_t inner, DType dtype);

inline kernels::LiveCount live_count(const int64_t* count, int64_t multiplier = 1) {
  return {reinterpret_cast<const long long*>(count), static_cast<int>(multiplier)};
}

kernels::Divisor divisor_of(int64_t value);
// Shares the bytes among a grid's blocks.
kernels::Prefetch prefetch_of(std::span<const std::byte> bytes, int64_t blocks);

// An axis of one element is broadcast.
kernels::AttentionOperand attention_operand(std::byte* data, const OperandLayout& layout);

// Keel's kernels accumulate in float or int32. That rules out doubles, and integer nodes that are
// not quantised layers, whose sums wrap around in the operands' own type.
bool accumulates_in_32_bits(const Step& step);

}  // namespace keel::core::cuda
