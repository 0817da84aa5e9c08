#pragma once

#include "graph/builder.h"
#include "graph/primitives/conv.h"

namespace keel::core {

// A Conv or a MatMul taken apart, so that a pass can treat both alike and put it together again.
struct MatrixNode {
  static std::optional<MatrixNode> of(const Node& node, const Values& inputs);
  // The node is plain if it can be.
  Value build() const;

  // Of `x`, the residual and the result.
  size_t channel_axis() const { return conv ? 1 : x.rank() - 1; }
  // The axes of the weights that go with the result's channels and with those of `x`.
  size_t weights_out_axis() const { return conv ? 0 : weights.rank() - 1; }
  size_t weights_in_axis() const { return conv ? 1 : weights.rank() - 2; }

  std::optional<Conv> conv;
  Value x;
  Value weights;
  Value bias;
  Value residual;
  Expr activation;
  Value scale;
  Expr residual_formula;
  std::optional<DType> result;  // That of `x` if empty.
  bool is_strict = false;
};

Fingerprint fingerprint_of(const Windows& windows);

}  // namespace keel::core
