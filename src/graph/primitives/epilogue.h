#pragma once

#include <limits>
#include <optional>

#include "graph/primitive.h"

namespace keel::core {

// What a convolution or a matrix product does to each sum before storing it:
// activation(sum + bias + residual). Bias and residual follow the node's first two inputs.
struct Epilogue {
  bool bias = false;      // One value a channel.
  bool residual = false;  // Of the output's shape.
  Expr activation;        // Of operand 0. Null for none.

  static constexpr size_t kBiasInput = 2;
  size_t residual_input() const { return bias ? 3 : 2; }

  void check(Inference& given, const TensorType& result, size_t channel_axis) const;
  Box footprint(size_t which, const Box& out, size_t channel_axis) const;
  void finish(double sum, const Operands& io, const Point& at, size_t channel_axis) const;
  Expr finish(Expr sum, Scope& scope, const Index& at, size_t channel_axis) const;
};

// clamp(x < 0 ? slope * x : x, low, high): the activations that libraries and hand-written kernels
// apply in registers. ReLU, leaky ReLU and ReLU6 have this form.
struct Ramp {
  float slope = 1;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  // A null activation is the identity.
  static std::optional<Ramp> from(const Expr& activation);
  bool operator==(const Ramp&) const = default;
  bool is_identity() const { return *this == Ramp{}; }
  bool is_relu() const { return *this == Ramp{.low = 0}; }
};

}  // namespace keel::core
