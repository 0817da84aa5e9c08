#include "passes/matrix_node.h"

#include <algorithm>

#include "graph/primitives/matmul.h"

namespace keel::core {

std::optional<MatrixNode> MatrixNode::of(const Node& node, const Values& inputs) {
  const auto* conv = node.as<Conv>();
  const auto* product = node.as<MatMul>();
  if (!conv && !product) return std::nullopt;
  const Epilogue& epilogue = conv ? conv->epilogue : product->epilogue;
  return MatrixNode{conv ? std::optional(*conv) : std::nullopt,
                    inputs[0],
                    inputs[1],
                    epilogue.bias ? inputs[Epilogue::kBiasInput] : Value(),
                    epilogue.residual ? inputs.back() : Value(),
                    epilogue.activation,
                    epilogue.scale ? inputs[epilogue.scale_input()] : Value(),
                    epilogue.residual_formula,
                    epilogue.result,
                    epilogue.is_strict};
}

Value MatrixNode::build() const {
  Values inputs{x, weights};
  for (const Value& extra : {bias, scale, residual})
    if (extra) inputs.push_back(extra);
  const DType dtype = result.value_or(x.dtype());
  const bool plain = !scale && !residual_formula && !(result && is_eight_bit(dtype)) &&
                     std::ranges::count(inputs, dtype, &Value::dtype) == std::ssize(inputs);
  const Epilogue epilogue{static_cast<bool>(bias),
                          static_cast<bool>(residual),
                          activation,
                          static_cast<bool>(scale),
                          residual_formula,
                          plain ? std::nullopt : std::optional(dtype),
                          is_strict};
  if (!conv) return x.builder().add(MatMul(epilogue), inputs);
  Conv layer = *conv;
  layer.epilogue = epilogue;
  return x.builder().add(layer, inputs);
}

Fingerprint fingerprint_of(const Windows& windows) {
  Fingerprint key;
  for (const Window& window : windows) {
    key = key.with(window.size).with(window.stride).with(window.dilation).with(window.ceil);
    key = key.with(window.before.fingerprint()).with(window.after.fingerprint());
  }
  return key;
}

}  // namespace keel::core
