#include "backend/cuda/routine.h"

#include <numeric>

#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "plan/backend.h"

namespace keel::core::cuda {

std::optional<Run> merged(const Piece& piece, const Axes& axes) {
  Run all;
  for (size_t i = axes.size(); i-- > 0;) {
    const Run next{piece.shape[axes[i]], piece.strides[axes[i]]};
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

}  // namespace keel::core::cuda
