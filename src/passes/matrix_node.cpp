#include "passes/matrix_node.h"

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
                    epilogue.activation};
}

Value MatrixNode::build() const {
  const Epilogue epilogue{static_cast<bool>(bias), static_cast<bool>(residual), activation};
  Values inputs{x, weights};
  for (const Value& extra : {bias, residual})
    if (extra) inputs.push_back(extra);
  return conv ? x.builder().add(Conv(conv->windows, conv->groups, epilogue), inputs)
              : x.builder().add(MatMul(epilogue), inputs);
}

}  // namespace keel::core
