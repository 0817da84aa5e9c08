#include "backend/cuda/routine.h"

#include <numeric>

#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "plan/backend.h"

namespace keel::core::cuda {

Epilogue epilogue_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->epilogue;
  return node.as<MatMul>() ? node.as<MatMul>()->epilogue : Epilogue();
}

int64_t alignment_of(const Piece& piece, DType dtype) {
  return std::gcd(piece.offset * size_of(dtype), kAlignment);
}

}  // namespace keel::core::cuda
