#include "passes/attention.h"

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "passes/decomposed_bias.h"
#include "passes/flattened.h"
#include "passes/views.h"

namespace keel::core {
namespace {

// The formula without its roundings to narrower floats.
Expr without_rounding(const Expr& formula) {
  return Rewriter([](const Expr& x) {
    return x->op == Op::Cast && is_half(x->stored) && x[0]->type == x->type ? x[0] : x;
  })(formula);
}

// The number that a formula multiplies its one operand by, if that is all it does.
std::optional<double> factor_of(const Expr& x) {
  if (x->op == Op::Operand) return 1;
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

Value transposed(Value x) { return swap_axes(x, x.rank() - 2, x.rank() - 1); }

// With exactly two axes before those of the matrices.
Value with_heads(Value x) {
  while (x.rank() < 4) x = insert_axis(x, 0);
  const Shape shape = x.shape();
  if (shape.size() == 4) return x;
  return reshape(
      x, {product(std::span(shape).first(shape.size() - 3)), x.size(-3), x.size(-2), x.size(-1)});
}

bool only_reshapes(Value x) {
  return x.as<View>() && x.as<View>()->is_reshape_of(x.input(0).shape());
}

// Whether it swaps the last two axes, and at most reshapes the others.
bool transposes_matrices(Value x) {
  const auto* view = x.as<View>();
  if (!view || only_reshapes(x) || x.rank() < 2 || x.input(0).rank() < 2 ||
      x.size(-1) != x.input(0).size(-2) || x.size(-2) != x.input(0).size(-1))
    return false;
  Shape shape = view->shape;
  std::swap(shape[x.rank() - 2], shape.back());
  Index at = axis_variables(shape);
  std::swap(at[x.rank() - 2], at.back());
  return View(shape, Substitution::of_axes(at)(view->source), view->conditions)
      .is_reshape_of(x.input(0).shape());
}

// scale * q k^T + bias, with four axes.
struct Scores {
  Value product;  // The MatMul that they start from.
  Value q, k;
  double scale = 1;
  Value bias;

  Shape shape() const { return {q.size(0), q.size(1), q.size(2), k.size(2)}; }
  void add(Value term) { bias = bias ? bias + term : term; }

  // Takes in a Map whose input `slot` holds the scores in row-major order. False if the result has
  // no such form. A Where on the scores has none: unlike an added mask, it hides a NaN score.
  bool try_to_absorb(Value result, size_t slot) {
    const Expr formula = without_rounding(result.as<Map>()->formula);
    const Values inputs = inputs_of(result);
    if (inputs.size() == 1) {
      const std::optional<double> factor = factor_of(formula);
      scale *= factor.value_or(1);
      if (bias && factor && *factor != 1)
        bias = map([&](const Expr& b) { return b * *factor; }, bias);
      return factor.has_value();
    }
    if (inputs.size() != 2 || !result.as<Map>()->reads_only_operands()) return false;
    const Index at = reshaped_index(axis_variables(shape()), shape(), result.shape());
    const Value given = inputs[1 - slot];
    const Value other = broadcastable_view(given, shape(), broadcast_index(at, given.shape()));
    const Expr x = operand(static_cast<int>(slot), inputs[slot].dtype());
    const Expr y = operand(static_cast<int>(1 - slot), other.dtype());
    // A 16-bit model may widen its scores for a mask or a factor that 16 bits cannot hold.
    if (x->type != y->type || size_of(other.dtype()) > size_of(q.dtype())) return false;
    if (formula == x + y || formula == y + x) {
      add(other);
    } else if (formula == x - y) {
      add(apply(Op::Neg, other));
    } else if ((formula == x * y || formula == y * x || formula == x / y) && other.size(3).is(1)) {
      q = apply(formula->op, q, other);
      if (bias) bias = apply(formula->op, bias, other);
    } else {
      return false;
    }
    return true;
  }
};

std::optional<Scores> product_in(Value x, const Dim& rows, const Dim& columns) {
  const Values inputs = inputs_of(x);
  if (inputs.size() != 2 || x.as<MatMul>()->epilogue.activation || inputs[1].rank() != x.rank() ||
      x.size(-2) != rows || x.size(-1) != columns)
    return std::nullopt;
  Scores scores{x};
  scores.q = with_heads(unscaled(inputs[0], scores.scale));
  scores.k = with_heads(transposed(unscaled(inputs[1], scores.scale)));
  return scores;
}

// The scores that `x` holds in row-major order, for these numbers of queries and keys.
std::optional<Scores> scores_in(Rewrite& rewrite, Value x, std::span<const Dim> sizes, int depth) {
  constexpr int kLongestChain = 16;
  if (!rewrite.is_sole(x) || !is_float(x.dtype()) || depth > kLongestChain) return std::nullopt;
  const Values inputs = inputs_of(x);
  if (x.as<MatMul>()) return product_in(x, sizes[0], sizes[1]);
  // An Einsum may multiply the keys by the queries.
  if (transposes_matrices(x) && rewrite.sole<MatMul>(inputs[0]) && x.size(-2) == sizes[0]) {
    std::optional<Scores> scores = product_in(inputs[0], sizes[1], sizes[0]);
    if (scores) std::swap(scores->q, scores->k);
    return scores;
  }
  if (only_reshapes(x)) return scores_in(rewrite, inputs[0], sizes, depth + 1);
  for (size_t slot = 0; x.as<Map>() && slot < inputs.size(); ++slot) {
    if (inputs[slot].shape() != x.shape() ||
        compute_type(inputs[slot].dtype()) != compute_type(x.dtype()))
      continue;
    std::optional<Scores> scores = scores_in(rewrite, inputs[slot], sizes, depth + 1);
    if (scores && scores->try_to_absorb(x, slot)) return scores;
  }
  return std::nullopt;
}

// The softmax over the last axis that `weights` are, or null. Sets `is_guarded` if its NaNs are
// replaced with zeros on the way.
Value softmax_in(Rewrite& rewrite, Value weights, bool& is_guarded) {
  for (Value x = weights; rewrite.is_sole(x) && inputs_of(x).size() == 1; x = x.input(0)) {
    if (const auto* softmax = x.as<Softmax>())
      return !softmax->logarithm && softmax->axes == Axes{x.rank() - 1} &&
                     x.size(-1) == weights.size(-1)
                 ? x
                 : Value();
    if (only_reshapes(x)) continue;
    if (!x.as<Map>() || !is_float(x.input(0).dtype()) || x.input(0).shape() != x.shape()) break;
    const Expr formula = without_rounding(x.as<Map>()->formula);
    const Expr p = operand(0, x.input(0).dtype());
    const bool guards = formula == select(~equal(p, p), number(0, p->type), p) ||
                        formula == select(equal(p, p), p, number(0, p->type));
    if (!guards && formula != p) break;
    is_guarded |= guards;
  }
  return {};
}

// If the queries are a View that merges the batch and the heads into one axis, how many heads.
std::optional<int64_t> merged_heads(Value q) {
  if (!q.size(0).is(1)) return std::nullopt;
  const Dim merged = axis_variable(1, q.size(1));
  const auto [source, view] = behind_views(q);
  for (const Dim& index : view.source)
    for (const Term& term : index.terms())
      for (const AtomPtr& atom : term.factors)
        if (atom->kind == Atom::Kind::FloorDiv && atom->a == merged && atom->b.value() &&
            atom->b.constant() > 1 && provably_multiple(q.size(1), atom->b.constant()))
          return atom->b.constant();
  return std::nullopt;
}

// No strides describe such an axis, so each operand would have to be copied.
Value with_batch_apart(const Attention& attention, Values operands, const Target& target) {
  const std::optional<int64_t> heads = merged_heads(operands[0]);
  if (!heads) return fit_attention(attention, operands, target);
  const Dim merged = operands[0].size(1);
  for (Value& x : operands)
    if (!x.size(1).is(1)) x = reshape(x, {floor_div(merged, *heads), *heads, x.size(2), x.size(3)});
  const Value result = fit_attention(attention, operands, target);
  return reshape(result, {1, merged, result.size(2), result.size(3)});
}

// Its scores are sums over a whole image, which a fused kernel would need all at once.
bool attends_to_channels(Value q) { return has_few_channels_of_image(q, q.rank() - 1); }

// For a target that has no kernel for it.
Value write_out(const Attention& attention, const Values& inputs) {
  Builder& builder = inputs[0].builder();
  const Value q = map([&](const Expr& x) { return x * attention.scale; }, inputs[0]);
  Value scores = builder.add(MatMul(), {q, swap_axes(inputs[1], 2, 3)});
  if (inputs.size() > 3) scores = scores + broadcast_to(inputs[3], scores.shape());
  return builder.add(MatMul(), {builder.add(Softmax({3}), {scores}), inputs[2]});
}

Value attention_of(Rewrite& rewrite, Value weights, Value v, const Target& target) {
  bool is_guarded = false;
  const Value softmax = softmax_in(rewrite, weights, is_guarded);
  if (!softmax || v.rank() != weights.rank()) return {};
  const Shape sizes{weights.size(-2), weights.size(-1)};
  const std::optional<Scores> scores = scores_in(rewrite, softmax.input(0), sizes, 0);
  if (!scores || scores->q.dtype() != v.dtype() || scores->k.dtype() != v.dtype() ||
      !target.has_attention(target.matrix_type(v.dtype()), scores->q.shape(), v.shape()) ||
      attends_to_channels(scores->q))
    return {};

  for (const Value& part : {softmax, scores->product}) rewrite.builder().absorb_origins(part);
  const Shape shape = scores->shape();
  const bool keeps_batches = weights.shape() == scores->product.shape();
  Values operands{
      scores->q, scores->k,
      keeps_batches ? with_heads(v) : reshape(v, {shape[0], shape[1], shape[3], v.size(-1)})};
  if (const Value bias = scores->bias) {
    operands.push_back(
        broadcast_to(cast(bias, v.dtype()), {bias.size(0), bias.size(1), shape[2], shape[3]}));
  }
  Attention attention(static_cast<float>(scores->scale));
  attention.zeroes_nan_weights = is_guarded;
  Value result = with_batch_apart(attention, operands, target);
  if (keeps_batches && weights.rank() <= 4) {
    while (result.rank() > weights.rank()) result = pick(result, 0, 0);
    return result;
  }
  Shape wanted = weights.shape();
  wanted.back() = v.size(-1);
  return reshape(result, wanted);
}

}  // namespace

Value recognise_attention(Rewrite& rewrite, Value a, Value b, const Target& target) {
  if (const Value found = attention_of(rewrite, a, b, target)) return found;
  // A convolutional network keeps its tokens last, and multiplies the transposes.
  if (!rewrite.is_sole(b) || !transposes_matrices(b) || b.input(0).shape() != transposed(b).shape())
    return {};
  const Value found = attention_of(rewrite, b.input(0), transposed(a), target);
  return found ? transposed(found) : found;
}

Value fit_attention(Attention attention, Values operands, const Target& target) {
  const auto has_kernel = [&](const Values& all) {
    return target.has_attention(target.matrix_type(all[2].dtype()), all[0].shape(), all[2].shape());
  };
  if (!has_kernel(operands) || attends_to_channels(operands[0]))
    return write_out(attention, operands);
  if (Values wider = with_bias_in_heads(operands, attention.scale);
      !wider.empty() && has_kernel(wider)) {
    attention.scale = 1;
    operands = std::move(wider);
  }
  return operands[0].builder().add(attention, operands);
}

}  // namespace keel::core
