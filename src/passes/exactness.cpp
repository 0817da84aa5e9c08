#include "passes/exactness.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "graph/primitives/conv.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/resize.h"
#include "graph/primitives/row.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "passes/passes.h"

namespace keel::core {
namespace {

constexpr double kArbitrary = 1.7;

// Whether a Select's two branches meet where its condition changes, as those of leaky ReLU do.
bool is_continuous(const Expr& select) {
  const Expr& condition = select[0];
  if (!is_comparison(condition->op)) return false;
  const size_t side = condition[0].number() ? 0 : 1;
  const Expr& threshold = condition[side];
  if (!threshold.number()) return false;
  Rewriter at_threshold([&](const Expr& x) { return x == condition[1 - side] ? threshold : x; });
  Rewriter at_any_point(
      [](const Expr& x) { return x->op == Op::Operand ? number(kArbitrary, x->type) : x; });
  const std::optional<double> yes = at_any_point(at_threshold(select[1])).number();
  return yes && yes == at_any_point(at_threshold(select[2])).number();
}

// Whether the least change to a float argument can change the result by a whole unit.
bool is_discontinuous(const Expr& x) {
  if (x->args.empty() || !is_float(x[0]->type)) return false;
  if (is_comparison(x->op)) {
    // A test for NaN or infinity is not swayed by rounding.
    const auto is_infinite = [](const Expr& side) { return std::isinf(side.number().value_or(0)); };
    return x[0] != x[1] && !is_infinite(x[0]) && !is_infinite(x[1]);
  }
  return x->op == Op::Floor || x->op == Op::Ceil || x->op == Op::Round || x->op == Op::Rem ||
         x->op == Op::Reinterpret || (x->op == Op::Cast && !is_float(x->type));
}

// The slots of the operands that reach a discontinuity of the formula.
std::set<int> operands_under_discontinuities(const Expr& formula) {
  std::set<Fingerprint> harmless;
  std::vector<Expr> discontinuities;
  for_each_node({formula}, [&](const Expr& x) {
    if (x->op == Op::Select && is_continuous(x)) harmless.insert(x[0]->fingerprint);
    if (is_discontinuous(x)) discontinuities.push_back(x);
  });
  std::erase_if(discontinuities, [&](const Expr& x) { return harmless.contains(x->fingerprint); });
  std::set<int> slots;
  for_each_node(discontinuities, [&](const Expr& x) {
    if (x->op == Op::Operand) slots.insert(x->slot);
  });
  return slots;
}

const Tensor* constant_at(const Graph& graph, const Node& node, size_t input) {
  const auto* constant = graph[node.inputs[input]].as<Constant>();
  return constant ? &constant->tensor : nullptr;
}

// A Map's result where each computed input is `x`, in its first channel. Zero if that is unknown.
double result_at(const Graph& graph, const Node& map, double x) {
  std::vector<Expr> operands;
  for (size_t i = 0; i < map.inputs.size(); ++i) {
    const Tensor* given = constant_at(graph, map, i);
    operands.push_back(
        number(given && given->count() > 0 ? given->real(0) : x, graph[map.inputs[i]].type.dtype));
  }
  return with_operands(map.as<Map>()->formula, operands).number().value_or(0);
}

// Whether it gives zero where its computed inputs are zero, as ReLU does and batch norm does not.
bool keeps_zeros(const Graph& graph, const Node& node) {
  if (node.as<Norm>() || node.as<Softmax>()) return false;
  return !node.as<Map>() || result_at(graph, node, 0) == 0;
}

// Whether the node can have a region in which all channels are zero, given which earlier values
// can. A mask or a black border has one. An image that was normalised with a measured mean has
// none, nor have the many features that trained layers make of that.
bool can_be_blank(const Graph& graph, const Node& node, const std::vector<bool>& earlier) {
  const bool has_blank_input = std::ranges::any_of(
      node.inputs, [&](ValueId input) { return earlier[input] && !graph[input].as<Constant>(); });
  if (node.as<Conv>()) {
    constexpr int64_t kManyChannels = 16;
    const Tensor* weights = constant_at(graph, node, 1);
    return has_blank_input || !weights || weights->shape().front() < kManyChannels ||
           has_few_bits(*weights);
  }
  if (const auto* map = node.as<Map>()) {
    for (size_t i = 0; i < node.inputs.size(); ++i)
      if (const Tensor* given = constant_at(graph, node, i); given && given->count() != 1)
        if (std::ranges::count(given->shape(), given->count()) == 0) return true;  // It may mask.
    if (!is_float(node.type.dtype) || !operands_under_discontinuities(map->formula).empty())
      return true;
    constexpr std::array kFlatValues{0.0, 1.0, -1.0, 0.5, 127.0, 127.5, 128.0, 255.0};
    const auto is_zero = [&](double x) { return result_at(graph, node, x) == 0; };
    return has_blank_input ? std::ranges::any_of(kFlatValues, is_zero) : is_zero(kArbitrary);
  }
  if (const auto* view = node.as<View>()) return has_blank_input || !view->conditions.empty();
  return has_blank_input || !(node.as<Pool>() || node.as<Resize>());
}

const Tensor* constant_bias(const Graph& graph, const Node& layer) {
  return epilogue_of(layer).bias ? constant_at(graph, layer, Epilogue::kBiasInput) : nullptr;
}

// Whether a discontinuity depends on the layer's sums being exactly zero where its input is.
bool must_keep_zeros(const Graph& graph, const Node& layer, Exactness result) {
  if (result != Exactness::Zeros) return result == Exactness::All;
  const Tensor* bias = constant_bias(graph, layer);
  return !bias || largest_magnitude(*bias) == 0;
}

// Passes what a node's result needs on to its inputs.
void propagate(const Graph& graph, const Node& node, Exactness result,
               std::vector<Exactness>& needed) {
  using enum Exactness;
  if (node.role() == Role::Matrix) result = must_keep_zeros(graph, node, result) ? Zeros : None;
  if (result == Zeros && !keeps_zeros(graph, node)) result = None;
  if (node.as<Sort>() || node.as<Suppress>()) result = All;
  for (const ValueId input : node.inputs) needed[input] = std::max(needed[input], result);
  if (const auto* map = node.as<Map>())
    for (const int slot : operands_under_discontinuities(map->formula))
      needed[node.inputs[slot]] = All;
  if (const auto* sample = node.as<GridSample>();
      sample && sample->filter.kind == Filter::Kind::Nearest)
    needed[node.inputs[1]] = All;
}

}  // namespace

std::vector<Exactness> find_exactness(const Graph& graph, std::span<const Exactness> outputs) {
  std::vector<Exactness> needed(graph.nodes.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    needed[graph.outputs[i].value] = std::max(needed[graph.outputs[i].value], outputs[i]);
  std::vector<bool> may_be_blank;
  may_be_blank.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes)
    may_be_blank.push_back(can_be_blank(graph, node, may_be_blank));
  // What a branch or a loop assigns to a variable needs what the variable does.
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (ValueId value = graph.nodes.size(); value-- > 0;) {
      if (needed[value] == Exactness::Zeros && !may_be_blank[value])
        needed[value] = Exactness::None;
      propagate(graph, graph[value], needed[value], needed);
    }
    for (const Pause& pause : graph.pauses)
      for (const auto& [variable, value] : pause.changes()) {
        if (needed[variable] == Exactness::Zeros && !may_be_blank[value]) continue;
        has_changed |= needed[variable] > needed[value];
        needed[value] = std::max(needed[value], needed[variable]);
      }
  }
  return needed;
}

bool needs_strict_sums(const Graph& graph, const Node& node, Exactness result) {
  if ((!node.as<Conv>() && !node.as<MatMul>()) || !is_float(node.type.dtype)) return false;
  const Tensor* weights = constant_at(graph, node, 1);
  const Tensor* bias = constant_bias(graph, node);
  return must_keep_zeros(graph, node, result) || (weights && has_few_bits(*weights)) ||
         (bias && is_large_addend(*bias));
}

bool has_few_bits(const Tensor& weights) {
  constexpr int kMostBits = 16;
  constexpr int kDigits = std::numeric_limits<double>::digits;
  // The powers of two that the weights so far lie between.
  int lowest = std::numeric_limits<int>::max();
  int highest = std::numeric_limits<int>::min();
  for (int64_t i = 0, count = weights.count(); i < count; ++i) {
    const double magnitude = std::fabs(weights.real(i));
    if (magnitude == 0) continue;
    if (!std::isfinite(magnitude)) return false;
    int exponent = 0;
    const auto digits =
        static_cast<uint64_t>(std::ldexp(std::frexp(magnitude, &exponent), kDigits));
    lowest = std::min(lowest, exponent - kDigits + std::countr_zero(digits));
    highest = std::max(highest, exponent);
    if (highest - lowest > kMostBits) return false;
  }
  return true;
}

bool is_large_addend(const Tensor& addend) {
  // Trained biases are far smaller, and a smaller addend keeps 16 bits after the point.
  constexpr double kLarge = 128;
  return largest_magnitude(addend) >= kLarge;
}

}  // namespace keel::core
