#include "graph/batching.h"

#include <algorithm>
#include <utility>

#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/resize.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"

namespace keel::core {
namespace {

Dim rows_of(const Shape& shape) { return shape.empty() ? 1 : shape.front(); }

Shape with_first(const Dim& first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

// An index into a stacked value, as its example and the index within that.
std::pair<Dim, Index> split_index(Index at, const Shape& shape) {
  const Dim example = floor_div(at.front(), rows_of(shape).is(0) ? 1 : rows_of(shape));
  at.front() = at.front() - example * rows_of(shape);
  at.resize(shape.size());
  return {example, at};
}

Index joined_index(const Dim& example, Index at, const Shape& shape) {
  if (at.empty()) return {example};
  at.front() = at.front() + example * shape.front();
  return at;
}

class Stacker {
 public:
  Stacker(Builder& builder, int64_t count) : builder_(builder), count_(count) {}

  // The sizes of `all` may be written differently, but must be equal.
  void set(Value original, Value all) {
    stacked_[original.id()] = view(all, stacked_shape(original.shape()), std::identity());
  }

  // Gives a node its stacked form, if it differs from one example to another.
  void visit(Value value) {
    const Node node = value.node();
    Values inputs;
    for (const ValueId input : node.inputs) inputs.emplace_back(&builder_, input);
    if (std::ranges::none_of(inputs, [&](Value input) { return varies(input); })) return;
    builder_.set_origins(node.origins);
    Value result = value.rank() > 0 || node.as<View>() ? at_once(node, inputs) : Value();
    if (!result) result = one_by_one(node, inputs);
    ensure(result.shape() == stacked_shape(value.shape()), "a stacked value has all examples");
    set(value, result);
  }

  // What all examples share is repeated.
  Value stacked(Value x) const {
    return varies(x) ? stacked_.at(x.id())
                     : stacked_view(x, {x.shape(), axis_variables(x.shape())});
  }

 private:
  bool varies(Value x) const { return stacked_.contains(x.id()); }

  Shape stacked_shape(Shape shape) const {
    if (shape.empty()) return {count_};
    shape.front() = shape.front() * count_;
    return shape;
  }

  // [examples, ...]
  Value unfolded(Value x) const {
    return view(stacked(x), with_first(count_, x.shape()), [&](const Index& at) {
      return joined_index(at.front(), {at.begin() + 1, at.end()}, x.shape());
    });
  }
  Value folded(Value all, const Shape& shape) const {
    return view(all, stacked_shape(shape), [&](const Index& at) {
      const auto [example, own] = split_index(at, shape);
      return with_first(example, own);
    });
  }

  Value stacked_view(Value x, const View& op) const {
    const Shape shape = stacked_shape(op.shape);
    const auto [example, at] = split_index(axis_variables(shape), op.shape);
    Substitution place = Substitution::of_axes(at);
    const Index source = place(op.source);
    return builder_.add(View(shape, varies(x) ? joined_index(example, source, x.shape()) : source,
                             place(op.conditions)),
                        {varies(x) ? stacked(x) : x});
  }

  // `x` is broadcast to `shape`. Gives what is likewise broadcast to the stacked shape.
  Value broadcast_operand(Value x, const Shape& shape) const {
    const bool has_rows = x.rank() == shape.size() && x.size(0) == shape.front();
    if (!varies(x) && (x.rank() < shape.size() || x.size(0).is(1))) return x;
    if (has_rows) return stacked(x);
    Shape own = x.shape();
    own.insert(own.begin(), shape.size() - own.size(), 1);
    own.front() = shape.front();
    return stacked_view(x, {own, broadcast_index(axis_variables(own), x.shape())});
  }

  // The same primitive, with its first `count` inputs stacked. Null if a later one varies.
  Value with_stacked(const Node& node, Values inputs, size_t count) const {
    for (size_t i = count; i < inputs.size(); ++i)
      if (varies(inputs[i])) return {};
    for (Value& input : std::span(inputs).first(count)) input = stacked(input);
    return builder_.add(node.op, inputs);
  }

  template <typename Row>
  Value stacked_row(const Node& node, Value x) const {
    Row op = *node.as<Row>();
    if (op.axes.empty() || op.axes.front() > 0) return with_stacked(node, {x}, 1);
    for (size_t& axis : op.axes) ++axis;
    return folded(builder_.add(op, {unfolded(x)}), node.type.shape);
  }

  Value stacked_map(const Map& op, Values inputs) const {
    const Shape shape = stacked_shape(op.result.shape);
    const Index at = split_index(axis_variables(shape), op.result.shape).second;
    for (Value& input : inputs) input = broadcast_operand(input, op.result.shape);
    return builder_.add(
        Map({op.result.dtype, shape}, Rewriter(Substitution::of_axes(at))(op.formula)), inputs);
  }

  // Each example gets an axis of its own, so that an index cannot reach another's data.
  Value stacked_gather(Gather op, Values inputs) const {
    const Shape shape = std::exchange(op.shape, with_first(count_, op.shape));
    for (Gather::Pick& each : op.picks) each.which += each.from_input ? 0 : 1;
    if (varies(inputs[0])) {
      op.picks.insert(op.picks.begin(), {false, 0});
      inputs[0] = unfolded(inputs[0]);
    }
    for (Value& indices : std::span(inputs).subspan(1)) {
      if (!varies(indices)) continue;
      indices = unfolded(indices);
      while (indices.rank() < op.shape.size()) indices = insert_axis(indices, 1);
    }
    return folded(builder_.add(op, inputs), shape);
  }

  // Null for a form that has no rule.
  Value at_once(const Node& node, Values inputs) const {
    if (const auto* op = node.as<View>()) return stacked_view(inputs[0], *op);
    if (const auto* op = node.as<Map>()) return stacked_map(*op, inputs);
    if (const auto* op = node.as<Gather>()) return stacked_gather(*op, inputs);
    if (node.as<Reduce>()) return stacked_row<Reduce>(node, inputs[0]);
    if (node.as<Norm>()) return stacked_row<Norm>(node, inputs[0]);
    if (node.as<Softmax>()) return stacked_row<Softmax>(node, inputs[0]);
    if (epilogue_of(node).residual) return {};
    if (node.as<Conv>() || node.as<Pool>() || node.as<Scan>() || node.as<Sort>())
      return with_stacked(node, inputs, 1);
    if (node.as<MatMul>()) return with_stacked(node, inputs, inputs[1].rank() > 2 ? 2 : 1);
    if (node.as<GridSample>()) return with_stacked(node, inputs, 2);
    if (node.as<Attention>()) {
      if (inputs.size() > 3) inputs[3] = broadcast_operand(inputs[3], node.type.shape);
      for (Value& input : std::span(inputs).first(3)) input = stacked(input);
      return builder_.add(node.op, inputs);
    }
    if (const auto* op = node.as<Resize>();
        op && std::ranges::count(op->axes, 0, &Resize::Axis::axis) == 0)
      return with_stacked(node, inputs, 1);
    if (const auto* op = node.as<Concat>()) {
      if (op->axis > 0) return with_stacked(node, inputs, inputs.size());
      for (Value& part : inputs) part = unfolded(part);
      return folded(concat(inputs, 1), node.type.shape);
    }
    return {};
  }

  Value one_by_one(const Node& node, const Values& inputs) const {
    Values results;
    for (int64_t example = 0; example < count_; ++example) {
      Values own = inputs;
      for (Value& input : own)
        if (varies(input))
          input = view(stacked(input), input.shape(),
                       [&](const Index& at) { return joined_index(example, at, input.shape()); });
      const Value result = builder_.add(node.op, own);
      results.push_back(result.rank() > 0 ? result : insert_axis(result, 0));
    }
    return concat(results, 0);
  }

  Builder& builder_;
  int64_t count_;
  std::map<ValueId, Value> stacked_;  // Of the values that vary.
};

}  // namespace

Shape unstacked_shape(Value stacked, int64_t count) {
  Shape shape = stacked.shape();
  const Dim rows = floor_div(stacked.size(0), count);
  stacked.builder().require().equal(rows * count, shape.front(),
                                    {"shape {} is not a batch of {}", shape, count});
  shape.front() = rows;
  return shape;
}

Values batched(const Values& results, const Values& arguments, const Values& stacked,
               int64_t count) {
  if (results.empty()) return {};
  Builder& builder = results.front().builder();
  const std::vector<OriginPtr> origins = builder.origins();
  const ValueId end = builder.graph().nodes.size();
  Stacker stacker(builder, count);
  for (size_t i = 0; i < arguments.size(); ++i) stacker.set(arguments[i], stacked[i]);
  for (ValueId value = 0; value < end; ++value) stacker.visit({&builder, value});
  builder.set_origins(origins);
  Values all;
  for (const Value& result : results) all.push_back(stacker.stacked(result));
  return all;
}

}  // namespace keel::core
