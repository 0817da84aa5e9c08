#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

bool is_operand(const Expr& x) { return x->op == Op::Operand; }

// The two tensors of a Map that is `op` of them and nothing else.
std::optional<std::pair<Value, Value>> operands_of(Op op, const Map* map, const Values& inputs) {
  if (!map || map->formula->op != op) return std::nullopt;
  const Expr& x = map->formula;
  if (!is_operand(x[0]) || !is_operand(x[1])) return std::nullopt;
  return std::pair{inputs[x[0]->slot], inputs[x[1]->slot]};
}

std::optional<std::pair<Value, Value>> operands_of(Op op, Value x) {
  return operands_of(op, x.as<Map>(), inputs_of(x));
}

const Reduce* as_mean(Value x) {
  const auto* reduce = x.as<Reduce>();
  return reduce && reduce->mean ? reduce : nullptr;
}

// d / sqrt(mean(d * d) + epsilon), or d times the reciprocal of that root. d may be x - mean(x).
Value recognise_norm(Value deviation, Value scale, bool reciprocal) {
  const auto* map = scale.as<Map>();
  if (!map || inputs_of(scale).size() != 1) return {};
  Expr root = map->formula;
  if (reciprocal && (root->op != Op::Div || !root[0].is(1))) return {};
  if (reciprocal) root = Expr(root[1]);
  if (root->op != Op::Sqrt || root[0]->op != Op::Add) return {};
  const size_t floor = root[0][0].number() ? 0 : 1;
  if (!root[0][floor].number() || !is_operand(root[0][1 - floor])) return {};

  const Value variance = scale.input(0);
  if (!as_mean(variance)) return {};
  const Axes axes = as_mean(variance)->axes;
  if (operands_of(Op::Mul, variance.input(0)) != std::pair{deviation, deviation}) return {};
  const auto parts = operands_of(Op::Sub, deviation);
  const bool centred = parts && as_mean(parts->second) && as_mean(parts->second)->axes == axes &&
                       parts->second.input(0) == parts->first;
  Builder& builder = deviation.builder();
  for (const Value& part : {scale, variance}) builder.absorb_origins(part);
  if (centred) builder.absorb_origins(parts->second);
  return builder.add(Norm(axes, *root[0][floor].number(), centred),
                     {centred ? parts->first : deviation});
}

// The number that a Map multiplies its one tensor by, if that is all it does.
std::optional<double> factor_of(const Expr& x) {
  if (is_operand(x)) return 1;
  if (x->op != Op::Mul && x->op != Op::Div) return std::nullopt;
  const size_t number = x->op == Op::Mul && x[0].number() ? 0 : 1;
  const std::optional<double> rest = x[number].number() ? factor_of(x[1 - number]) : std::nullopt;
  if (!rest) return std::nullopt;
  return x->op == Op::Mul ? *rest * *x[number].number() : *rest / *x[number].number();
}

// `x` without a constant factor, which joins `scale`.
Value unscaled(Value x, double& scale) {
  if (x.as<View>() && x.input(0).as<Map>()) {
    const Value source = unscaled(x.input(0), scale);
    return source == x.input(0) ? x : x.builder().add(x.node().op, {source});
  }
  const auto* map = x.as<Map>();
  if (!map || inputs_of(x).size() != 1 || x.input(0).type() != x.type()) return x;
  const std::optional<double> factor = factor_of(map->formula);
  scale *= factor.value_or(1);
  return factor ? x.input(0) : x;
}

// softmax(scale * q k^T + bias) v
Value recognise_attention(Rewrite& rewrite, Value weights, Value v, const Target& target) {
  const size_t rank = weights.rank();
  const auto* softmax = rewrite.sole<Softmax>(weights);
  if (!softmax || softmax->logarithm || softmax->axes != Axes{rank - 1} || rank > 4 ||
      v.rank() != rank)
    return {};
  Value scores = weights.input(0);
  Value bias;
  double scale = 1;
  if (!rewrite.is_sole(scores)) return {};
  if (const auto sum = operands_of(Op::Add, scores)) {
    double ignored = 1;
    const bool first = unscaled(sum->first, ignored).as<MatMul>() != nullptr;
    scores = first ? sum->first : sum->second;
    bias = first ? sum->second : sum->first;
    if (!rewrite.is_sole(scores) || scores.shape() != weights.shape()) return {};
  }
  scores = unscaled(scores, scale);
  if (!rewrite.sole<MatMul>(scores) || inputs_of(scores).size() != 2 ||
      scores.as<MatMul>()->epilogue.activation || scores.input(1).rank() != rank)
    return {};
  const Value q = unscaled(scores.input(0), scale);
  const Value k = swap_axes(unscaled(scores.input(1), scale), rank - 1, rank - 2);
  if (q.dtype() != v.dtype() || (bias && bias.dtype() != v.dtype()) ||
      !target.has_attention(target.matrix_type(v.dtype()), q.shape(), v.shape()))
    return {};

  for (const Value& part : {weights, scores}) rewrite.builder().absorb_origins(part);
  const auto with_heads = [](Value x) {
    while (x.rank() < 4) x = insert_axis(x, 0);
    return x;
  };
  Values operands{with_heads(q), with_heads(k), with_heads(v)};
  if (bias) {
    Shape shape = with_heads(bias).shape();
    shape[2] = weights.size(-2);
    shape[3] = weights.size(-1);
    operands.push_back(broadcast_to(bias, shape));
  }
  Value result = rewrite.builder().add(Attention(static_cast<float>(scale)), operands);
  while (result.rank() > rank) result = pick(result, 0, 0);
  return result;
}

// For a target that has no kernel for it.
Value write_out(const Attention& attention, const Values& inputs) {
  Builder& builder = inputs[0].builder();
  const Value q = map([&](const Expr& x) { return x * attention.scale; }, inputs[0]);
  Value scores = builder.add(MatMul(), {q, swap_axes(inputs[1], 2, 3)});
  if (inputs.size() > 3) scores = scores + broadcast_to(inputs[3], scores.shape());
  return builder.add(MatMul(), {builder.add(Softmax({3}), {scores}), inputs[2]});
}

Value recognise_one(Rewrite& rewrite, const Node& node, const Values& inputs,
                    const Target& target) {
  if (const auto* attention = node.as<Attention>();
      attention && !target.has_attention(target.matrix_type(node.type.dtype), inputs[0].shape(),
                                         inputs[2].shape()))
    return write_out(*attention, inputs);
  if (const auto* product = node.as<MatMul>();
      product && inputs.size() == 2 && !product->epilogue.activation)
    return recognise_attention(rewrite, inputs[0], inputs[1], target);
  if (const auto ratio = operands_of(Op::Div, node.as<Map>(), inputs))
    return recognise_norm(ratio->first, ratio->second, false);
  if (const auto factors = operands_of(Op::Mul, node.as<Map>(), inputs)) {
    const Value norm = recognise_norm(factors->first, factors->second, true);
    return norm ? norm : recognise_norm(factors->second, factors->first, true);
  }
  return {};
}

}  // namespace

Graph recognise(const Graph& graph, const Target& target) {
  return Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) {
    const Value found = recognise_one(rewrite, node, inputs, target);
    // Sizes that are only required to be equal may be written differently.
    return found && found.type() == node.type ? found : Value();
  });
}

}  // namespace keel::core
