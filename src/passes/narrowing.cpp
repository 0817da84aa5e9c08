#include <algorithm>

#include "graph/primitives/map.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/view.h"
#include "graph/quantisation.h"
#include "passes/eight_bit_weights.h"
#include "passes/quantise.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

constexpr int64_t kLargestActivation = 128;
constexpr int kMostHops = 8;

// Whether it depends on nothing but its operand, and cannot fail.
bool is_pure(const Expr& formula) {
  bool pure = formula->size <= kLargestActivation;
  for_each_node({formula}, [&](const Expr& x) {
    const bool divides_integers = (x->op == Op::Div || x->op == Op::Rem) && !is_float(x->type);
    pure = pure && !divides_integers && x->op != Op::Index && x->op != Op::NonNegative;
  });
  return pure;
}

// Whether it only scales and rounds, and so keeps both zero and the order of any two numbers.
bool only_quantises(const Expr& formula) {
  const Expr steps = is_float(formula->type) ? formula : steps_of(formula);
  if (!steps) return false;
  if (steps->op == Op::Operand) return true;
  return (steps->op == Op::Mul || steps->op == Op::Div) && steps[0]->op == Op::Operand &&
         steps[1].number().value_or(0) > 0;
}

// Moves one formula, which gives eight bits, towards the layers that its operand came from.
struct Narrowing {
  Rewrite& rewrite;
  const Target& target;
  Expr formula;
  DType dtype;

  // The formula of `x`. Null unless a layer has taken it in.
  Value operator()(Value x, int hops = 0) const {
    if (!rewrite.is_sole(x) || hops > kMostHops) return {};
    const Node node = x.node();
    Values inputs = inputs_of(x);
    if (std::optional<MatrixNode> layer = MatrixNode::of(node, inputs))
      return can_finish(x, *layer) ? finished(x, *std::move(layer)) : Value();
    const auto* pool = node.as<Pool>();
    const bool only_selects =
        node.role() == Role::Movement || (pool && pool->kind == Pool::Kind::Max);
    if (!only_selects || !only_quantises(formula)) return {};

    Builder& builder = rewrite.builder();
    const std::vector<OriginPtr> origins = builder.origins();
    bool is_taken = false;
    for (Value& input : inputs) {
      const Value narrow = (*this)(input, hops + 1);
      is_taken |= static_cast<bool>(narrow);
      builder.set_origins(origins);
      input = narrow ? narrow : builder.add(Map({dtype, input.shape()}, formula), {input});
    }
    if (!is_taken) return {};
    builder.absorb_origins(x);
    return builder.add(node.op, inputs);
  }

 private:
  bool can_finish(Value x, const MatrixNode& layer) const {
    if (is_eight_bit(layer.x.dtype())) return !is_eight_bit(x.dtype());
    return target.has_free_epilogues() && has_fixed_weights(x.builder().graph(), x.node()) &&
           (!layer.conv || layer.conv->groups == 1);
  }

  Value finished(Value x, MatrixNode layer) const {
    layer.activation = layer.activation ? with_operands(formula, {&layer.activation, 1}) : formula;
    layer.result = dtype;
    x.builder().absorb_origins(x);
    return layer.build();
  }
};

}  // namespace

Graph narrow_early(const Graph& graph, const Target& target) {
  return Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) {
    const auto* map = node.as<Map>();
    const bool narrows = map && is_eight_bit(node.type.dtype) && inputs.size() == 1 &&
                         compute_type(inputs[0].dtype()) == DType::F32 &&
                         inputs[0].shape() == node.type.shape && is_pure(map->formula);
    if (!narrows) return Value();
    return Narrowing{rewrite, target, map->formula, node.type.dtype}(inputs[0]);
  });
}

}  // namespace keel::core
