#pragma once

#include <limits>
#include <optional>

#include "graph/primitive.h"

namespace keel::core {

// What a convolution or a matrix product does to each sum before storing it:
// activation(sum * scale + bias + residual). After the node's first two inputs come those of bias,
// scale and residual that it has, in that order.
//
// A plain node has one type throughout, and no scale. Any other names the type of its `result`. Its
// operands are floats of one type, or I8 or U8 with I8 weights, which are summed exactly in int32.
// Its other inputs have any type, and all that follows the sum is float32.
struct Epilogue {
  bool bias = false;      // One value a channel.
  bool residual = false;  // Of the output's shape.
  Expr activation;        // Of operand 0, giving the result's compute type. Null for none.
  bool scale = false;     // One value a channel.
  Expr residual_formula;  // What is added for an element, operand 0. Null for its own value.
  std::optional<DType> result;
  // The sum must be made of the terms themselves, and the bias added to it afterwards, so that it
  // is exact wherever float32 can be. That rules out Winograd's method.
  bool is_strict = false;

  // Only such a node suits a library's kernel.
  bool is_plain() const { return !result; }

  static constexpr size_t kBiasInput = 2;
  size_t scale_input() const { return kBiasInput + bias; }
  size_t residual_input() const { return scale_input() + scale; }

  // Checks the inputs, and gives the type of a result of this shape.
  TensorType infer(Inference& given, Shape shape, size_t channel_axis) const;
  // One term of the sum.
  Expr term(const Expr& x, const Expr& weight) const;
  Box footprint(size_t which, const Box& out, size_t channel_axis) const;
  void finish(double sum, const Operands& io, const Point& at, size_t channel_axis) const;
  Expr finish(const Expr& sum, Scope& scope, const Index& at, size_t channel_axis) const;
  // Given one element of each input. Those that it lacks are ignored.
  Expr formula(Expr sum, const Expr& factor, const Expr& offset, const Expr& added) const;
};

struct Node;
// False for a Conv or MatMul whose epilogue is not plain, and true for any other node.
bool is_plain(const Node& node);
// The epilogue of a Conv or a MatMul. Any other node has an empty one.
Epilogue epilogue_of(const Node& node);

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
