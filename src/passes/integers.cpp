#include <algorithm>
#include <cmath>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/view.h"
#include "graph/quantisation.h"
#include "passes/eight_bit_weights.h"
#include "passes/quantise.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

constexpr double kHalfRange = 128;

// (integer - zero) * step, as DequantizeLinear is lowered with one scale.
struct Dequantisation {
  Expr integer;
  double zero = 0;
  double step = 1;

  static std::optional<Dequantisation> of(const Node& node) {
    const auto* map = node.as<Map>();
    if (!map || node.type.dtype != DType::F32) return std::nullopt;
    Dequantisation found{map->formula};
    for (const auto& [op, number] : {std::pair{Op::Mul, &found.step}, {Op::Sub, &found.zero}}) {
      if (found.integer->op != op || !found.integer[1].number()) continue;
      *number = *found.integer[1].number();
      found.integer = Expr(found.integer[0]);
    }
    if (found.integer->op != Op::Cast || found.integer->stored != DType::F32) return std::nullopt;
    found.integer = Expr(found.integer[0]);
    const DType dtype = found.integer->type;
    const bool holds_zero = is_eight_bit(dtype) && found.zero == std::rint(found.zero) &&
                            found.zero <= largest_of(dtype) &&
                            found.zero >= largest_of(dtype) - 255;
    if (!holds_zero || !std::isnormal(found.step) || found.step < 0) return std::nullopt;
    return found;
  }

  Expr operator()(const Expr& x) const { return (cast(x, DType::F32) - zero) * step; }

  // A zero point at the bottom of I8 or in the middle of U8 is none at all in the other type.
  void drop_zero_point() {
    const bool is_signed = integer->type == DType::I8;
    if (zero != (is_signed ? -kHalfRange : kHalfRange)) return;
    const DType other = is_signed ? DType::U8 : DType::I8;
    const Expr steps = steps_before_zero_point();
    integer = steps ? quantised(steps, other) : cast(cast(integer, DType::I32) - zero, other);
    zero = 0;
  }

 private:
  // What was rounded, if `integer` is a QuantizeLinear with this zero point.
  Expr steps_before_zero_point() const {
    Expr x = integer;
    for (const Op op : {Op::Cast, Op::Min, Op::Max, Op::Add, Op::Round}) {
      if (x->op != op) return {};
      x = Expr(x[0]);
    }
    const double largest = largest_of(integer->type);
    const Expr whole =
        cast(clamp(apply(Op::Round, x) + zero, largest - 255, largest), integer->type);
    return x->type == DType::F32 && whole == integer ? x : Expr();
  }
};

// Writes the padding out, as the integer that stands for zero.
void pad_with(MatrixNode& layer, double zero) {
  Shape before(2);
  Shape after(2);
  for (Window& window : layer.conv->windows) {
    before.push_back(std::exchange(window.before, 0));
    after.push_back(std::exchange(window.after, 0));
  }
  if (before == Shape(before.size()) && after == before) return;
  const DType dtype = layer.x.dtype();
  const Value centred = map([&](const Expr& x) { return cast(x, DType::I32) - zero; }, layer.x);
  layer.x = map([&](const Expr& x) { return cast(x + zero, dtype); }, pad(centred, before, after));
}

// Makes each dequantisation a Map of its own, of stored integers, and has layers read those.
class Recogniser {
 public:
  Recogniser(const Graph& graph, bool takes_groups) : graph_(graph), takes_groups_(takes_groups) {}

  Value operator()(Rewrite& rewrite, const Node& node, const Values& inputs) {
    Builder& builder = rewrite.builder();
    if (std::optional<Dequantisation> found = Dequantisation::of(node)) {
      found->drop_zero_point();
      const Expr& integer = found->integer;
      const bool is_stored =
          integer->op == Op::Operand && inputs[integer->slot].shape() == node.type.shape;
      return real(is_stored ? inputs[integer->slot]
                            : builder.add(Map({integer->type, node.type.shape}, integer), inputs),
                  *found);
    }
    const auto source = inputs.empty() ? reals_.end() : reals_.find(inputs[0].id());
    if (source == reals_.end()) return {};
    const auto [integers, how] = source->second;
    const auto* view = node.as<View>();
    const auto* pool = node.as<Pool>();
    if ((view && (view->conditions.empty() || how.zero == 0)) ||
        (pool && pool->kind == Pool::Kind::Max))
      return real(builder.add(node.op, {integers}), how);
    return has_fixed_weights(graph_, node) ? layer(*MatrixNode::of(node, inputs)) : Value();
  }

 private:
  Value real(Value integers, const Dequantisation& how) {
    const Value result = map(how, integers);
    reals_[result.id()] = {integers, how};
    return result;
  }

  Value layer(MatrixNode matrix) const {
    if (matrix.conv && matrix.conv->groups != 1 && !takes_groups_) return {};
    const auto& [integers, how] = reals_.at(matrix.x.id());
    const int64_t channels = matrix.weights.shape()[matrix.weights_in_axis()].constant();
    const std::optional<EightBitWeights> weights = EightBitWeights::exact(matrix);
    if (!weights) return {};

    matrix.x = integers;
    weights->install(matrix, how.step);
    if (how.zero != 0) {
      add_to_bias(matrix,
                  response_to(matrix, std::vector(channels, static_cast<float>(-how.zero))));
      if (matrix.conv) pad_with(matrix, how.zero);
    }
    if (matrix.residual && reals_.contains(matrix.residual.id())) {
      const auto& [added, formula] = reals_.at(matrix.residual.id());
      matrix.residual = added;
      matrix.residual_formula = formula(operand(0, added.dtype()));
    }
    return matrix.build();
  }

  const Graph& graph_;
  bool takes_groups_;
  std::map<ValueId, std::pair<Value, Dequantisation>> reals_;
};

}  // namespace

Graph multiply_integers(const Graph& graph, const Target& target) {
  const auto dequantises = [](const Node& node) { return Dequantisation::of(node).has_value(); };
  // Sums of integers that are held as floats would overflow float16.
  const bool can_widen = target.matrix_type(DType::F32) == DType::F32;
  if (!(can_widen || target.multiplies(DType::I8)) ||
      std::ranges::none_of(graph.nodes, dequantises))
    return graph;
  return widen_operands(narrow_early(Rewrite::run(graph, Recogniser(graph, can_widen)), target),
                        target);
}

}  // namespace keel::core
