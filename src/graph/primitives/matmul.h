#pragma once

#include "graph/primitives/epilogue.h"

namespace keel::core {

// a [..., M, K] times b, which is [K, N] or has a's batch axes: [..., K, N].
struct MatMul final : Primitive {
  Epilogue epilogue;

  explicit MatMul(Epilogue then = {}) : epilogue(std::move(then)) {}
  KEEL_PRIMITIVE(MatMul, Matrix);
};

}  // namespace keel::core
