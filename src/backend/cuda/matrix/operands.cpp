#include "backend/cuda/matrix/operands.h"

#include <numeric>

#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "plan/backend.h"

namespace keel::core::cuda {

std::optional<MergedAxis> merged(const Piece& piece, const Axes& axes) {
  MergedAxis all;
  for (size_t i = axes.size(); i-- > 0;) {
    const MergedAxis next{piece.shape[axes[i]], piece.strides[axes[i]]};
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

int64_t alignment_of(const Piece& piece, DType dtype) {
  return std::gcd(piece.offset * size_of(dtype), kAlignment);
}

bool has_aligned_rows(const Piece& piece, size_t inner, DType dtype) {
  const int64_t multiple = 16 / size_of(dtype);
  for (size_t axis = 0; axis < piece.shape.size(); ++axis) {
    const int64_t stride = piece.strides[axis];
    const bool fits = axis == inner ? stride == 1 : stride > 0 && stride % multiple == 0;
    if (piece.shape[axis] > 1 && !fits) return false;
  }
  return piece.offset % multiple == 0;
}

}  // namespace keel::core::cuda
