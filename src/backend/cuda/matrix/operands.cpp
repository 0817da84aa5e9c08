#include "backend/cuda/matrix/operands.h"

#include <bit>
#include <numeric>

#include "base/checked.h"
#include "plan/backend.h"

namespace keel::core::cuda {

std::optional<MergedAxis> merged(const OperandLayout& operand, const Axes& axes) {
  MergedAxis all;
  for (size_t i = axes.size(); i-- > 0;) {
    const MergedAxis next{operand.shape[axes[i]], operand.strides[axes[i]]};
    if (next.size == 1) continue;
    if (all.size > 1 && next.stride != all.size * all.stride) return std::nullopt;
    all = {all.size * next.size, all.size == 1 ? next.stride : all.stride};
  }
  return all;
}

kernels::Divisor divisor_of(int64_t value) {
  const auto shift = static_cast<unsigned>(std::bit_width(static_cast<uint64_t>(value - 1)));
  const int64_t multiplier = ceil_div(int64_t{1} << (31 + shift), value);
  return {static_cast<int>(value), static_cast<unsigned>(multiplier), shift};
}

kernels::Prefetch prefetch_of(std::span<const std::byte> bytes, int64_t blocks) {
  const int64_t whole = std::ssize(bytes) / 16 * 16;
  return {bytes.data(), static_cast<unsigned>(whole),
          static_cast<unsigned>(round_up(ceil_div(whole, blocks), 128))};
}

kernels::AttentionOperand attention_operand(std::byte* data, const OperandLayout& layout) {
  const auto pitch = [&](size_t axis) { return layout.shape[axis] > 1 ? layout.strides[axis] : 0; };
  return {data, pitch(0), pitch(1), pitch(2)};
}

bool accumulates_in_32_bits(const Step& step) {
  const DType dtype = step.inputs[0].type.dtype;
  return is_float(dtype) ? compute_type(dtype) == DType::F32 : !is_plain(*step.node);
}

int64_t alignment_of(const OperandLayout& operand, DType dtype) {
  return std::gcd(operand.offset * size_of(dtype), kAlignment);
}

bool has_aligned_rows(const OperandLayout& operand, size_t inner, DType dtype) {
  const int64_t multiple = 16 / size_of(dtype);
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int64_t stride = operand.strides[axis];
    const bool fits = axis == inner ? stride == 1 : stride > 0 && stride % multiple == 0;
    if (operand.shape[axis] > 1 && !fits) return false;
  }
  return operand.offset % multiple == 0;
}

}  // namespace keel::core::cuda
