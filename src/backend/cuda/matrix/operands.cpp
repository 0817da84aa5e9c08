#include "backend/cuda/matrix/operands.h"

#include <numeric>

#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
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

Epilogue epilogue_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->epilogue;
  return node.as<MatMul>() ? node.as<MatMul>()->epilogue : Epilogue();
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
