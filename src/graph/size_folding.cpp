#include "graph/size_folding.h"

namespace keel::core {
namespace {

constexpr int64_t kLargestFormula = 256;

// A condition on sizes as 1 or 0.
std::optional<Dim> as_number(const Expr& condition) {
  if (condition.number()) return condition.is(1);
  if (condition->op == Op::NonNegative) return clamp(condition->dim + 1, 0, 1);
  if (condition->op != Op::Not && condition->op != Op::And) return std::nullopt;
  const std::optional<Dim> a = as_number(condition->args.front());
  const std::optional<Dim> b = condition->op == Op::And ? as_number(condition[1]) : a;
  if (!a || !b) return std::nullopt;
  return condition->op == Op::And ? min(*a, *b) : 1 - *a;
}

class SizeScope final : public Scope {
 public:
  SizeScope(const Node& node, const Graph& graph, const std::vector<std::vector<Expr>>& inputs)
      : node_(node), graph_(graph), inputs_(inputs) {}

  bool gave_up() const { return gave_up_; }

  const TensorType& input(size_t which) const override { return graph_[node_.inputs[which]].type; }
  size_t input_count() const override { return node_.inputs.size(); }
  const TensorType& output() const override { return node_.type; }

  Expr read_where(const Expr& valid, size_t which, const Index& at) override {
    const Extents strides = row_major_strides(*fixed(input(which).shape));
    const int64_t flat = dot(at, to_shape(strides)).value().value_or(-1);
    if (flat >= 0 && flat < std::ssize(inputs_[which])) return inputs_[which][flat];
    gave_up_ |= !valid.is(0);
    return number(0, input(which).dtype);
  }

  Dim index(const Expr& value, const Dim&) override {
    gave_up_ |= !value.dim();
    return value.dim().value_or(0);
  }

  Expr fold(Op combine, const Shape& extents, const Body& body) override {
    const std::optional<Extents> box = fixed(extents);
    if (!box || element_count(*box) == 0 || element_count(*box) > kMostKnownElements) {
      gave_up_ = true;
      return body(Index(extents.size(), 0));
    }
    Expr total;
    for_each_point(whole(*box), [&](const Point& at) {
      const Expr term = body(to_shape(at));
      total = total ? apply(combine, total, term) : term;
    });
    return total;
  }

  Expr across(Op combine, const Axes& axes, const Index& at, const Body& body) override {
    Shape extents;
    for (const size_t axis : axes) extents.push_back(input(0).shape[axis]);
    return fold(combine, extents, [&](const Index& along) {
      Index moved = at;
      for (size_t i = 0; i < axes.size(); ++i) moved[axes[i]] = along[i];
      return body(moved);
    });
  }

  Expr checked(const Expr& ok, const Expr& value, const std::string&) override {
    const std::optional<Dim> holds = as_number(ok);
    gave_up_ |= !holds || holds->is(0);
    conditions.push_back(holds.value_or(1));
    return value;
  }

  std::vector<Dim> conditions;

 private:
  const Node& node_;
  const Graph& graph_;
  const std::vector<std::vector<Expr>>& inputs_;
  bool gave_up_ = false;
};

}  // namespace

std::optional<std::vector<Expr>> fold_sizes(const Node& node, const Graph& graph,
                                            Requirements& requirements,
                                            const std::vector<std::vector<Expr>>& inputs) {
  const std::optional<Extents> extents = fixed(node.type.shape);
  if (!extents || element_count(*extents) > kMostKnownElements) return std::nullopt;
  if (node.stands_alone()) return std::nullopt;
  SizeScope scope(node, graph, inputs);
  std::vector<Expr> elements;
  for_each_point(whole(*extents), [&](const Point& at) {
    elements.push_back(node.op->element(scope, to_shape(at)));
  });
  const auto too_large = [](const Expr& x) { return x->size > kLargestFormula; };
  if (scope.gave_up() || std::ranges::any_of(elements, too_large)) return std::nullopt;
  for (const Dim& holds : scope.conditions)
    requirements.nonnegative(holds - 1, "a size is divided by zero, or is an index out of range");
  return elements;
}

}  // namespace keel::core
