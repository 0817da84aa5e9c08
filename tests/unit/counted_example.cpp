#include "unit/counted_example.h"

#include <cmath>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

bool is_input_size(const SymbolSource& source) { return !source.formula && !source.from_data; }

Value positions_in(Builder& builder, const Shape& shape) {
  return generate(builder, {DType::I64, shape},
                  [](const Index& at) { return index_value(at.back()); });
}

Values counted_sorts(Maker& m) {
  const Value short_rows = m.dynamic({5, 300}, {0, 1});
  const Value long_row = m.dynamic({1, 9000}, {1});
  const auto sorted = [&](Value x, const Dim& count) {
    return m.builder.add(Sort(count, true), {x});
  };
  return {sorted(short_rows, short_rows.size(1)), sorted(long_row, long_row.size(1)),
          sorted(long_row, min(long_row.size(1), 100)),
          sorted(cast(long_row, DType::F64), min(long_row.size(1), 3000))};
}

Values counted_scans_and_scatters(Maker& m) {
  const Value x = m.dynamic({3, 5000}, {0, 1});
  const Value rows = m.dynamic({40, 8}, {0});
  const Value updates = m.dynamic({25, 8}, {0});
  const Value positions = map([](const Expr& at) { return at * at / 7 - 1; },
                              positions_in(m.builder, {updates.size(0)}));
  const Value flags = map([](const Expr& y) { return y > 0.5; }, m.dynamic({50000}, {0}));
  return {m.builder.add(Scan(Op::Add), {x}), m.builder.add(Scatter(), {rows, positions, updates}),
          m.builder.add(Scatter(Op::Add), {rows, positions, updates}),
          compacted(flags, flags.size(0))};
}

// The counts leave enough candidates for the GPU's kernel to make masks, too many, or too few.
Values counted_suppression(Maker& m) {
  const Value corners = m.dynamic({1, 9000, 2}, {1});
  const Value boxes = concat({corners, corners + constant_like(corners, 0.5)}, 2);
  return {m.builder.add(
      Suppress(), {boxes, positions_in(m.builder, {1, 1, boxes.size(1)}),
                   scalar(m.builder, 0.25, DType::F32), scalar(m.builder, 1000, DType::I64)})};
}

Values counted_recurrence(Maker& m) {
  const Value terms = m.dynamic({1, 6, 3, 1, 8}, {1, 2});
  const Value initial = broadcast_to(m.weights({1, 1, 1, 8}), {1, terms.size(2), 1, 8});
  const Expr next = apply(Op::Tanh, operand(1, DType::F32) + operand(2, DType::F32));
  return {m.builder.add(Recurrence({next}), {initial, m.weights({1, 8, 1, 8}, 8), terms})};
}

Values counted_products(Maker& m) {
  const Value a = m.dynamic({300, 64}, {0});
  const Value b = m.dynamic({200, 64}, {0});
  const Value stack = m.dynamic({3, 50, 32}, {0, 1});
  const Value scores = matmul(a, swap_axes(b, 0, 1));
  return {linear(m, relu(linear(m, a, 48)), 64) + a, scores, matmul(softmax(scores, 1), b),
          linear(m, stack, 24), matmul(swap_axes(stack, 1, 2), stack)};
}

Values counted_attention(Maker& m) {
  const Value q = m.dynamic({1, 2, 200, 64}, {2});
  const Value k = m.dynamic({1, 2, 300, 64}, {2});
  const Value bias = broadcast_to(slice(k, 3, 0, 1), {1, 2, k.size(2), q.size(2)});
  return {m.builder.add(Attention(0.125F), {q, k, k * k}),
          m.builder.add(Attention(0.125F), {q, k, k, swap_axes(bias, 2, 3)}),
          transformer(m, m.dynamic({1, 70, 64}, {1}))};
}

Values counted_batch_of_images(Maker& m) {
  const Value x = conv(m, m.dynamic({9, 16, 14, 14}, {0}), 32, window(3));
  const Value both = concat({conv(m, x, 16, window(1)), conv(m, x, 32, window(3), 32)}, 1);
  return {linear(m, reshape(both, {x.size(0), 48 * 14 * 14}), 10), x};
}

Values counted_movement(Maker& m) {
  const Value x = m.dynamic({70, 3}, {0});
  const Value y = m.dynamic({70, 3}, {0});
  const Dim n = x.size(0);
  const Value backwards =
      map([&](const Expr& at) { return index_value(n - 1) - at; }, positions_in(m.builder, {n}));
  return {x + y,
          concat({x, y}, 0),
          reshape(swap_axes(x, 0, 1), {3 * n}),
          slice(x, 0, min(n, 1), n - min(n, 1)),
          reduce(x, Op::Max, {0}),
          softmax(x, 0),
          m.builder.add(Gather({n, 3}, {{true, 1}, {false, 1}}), {x, insert_axis(backwards, 1)})};
}

}  // namespace

Example with_counts(const Example& example) {
  Example counted = example;
  Graph& graph = counted.graph;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  const auto add_input = [&](const std::string& name, const Tensor& tensor) {
    inputs.push_back({name, nodes.size()});
    nodes.push_back({std::make_shared<Input>(),
                     {},
                     {tensor.dtype(), to_shape(tensor.shape())},
                     {std::make_shared<Origin>(Origin{name, "input"})}});
  };
  for (const Tensor& input : example.inputs) add_input(graph.inputs[inputs.size()].name, input);
  std::vector<Pause> pauses;
  for (int id = 0; id < std::ssize(graph.symbols); ++id) {
    SymbolSource& source = graph.symbols[id];
    if (!is_input_size(source)) continue;
    const int64_t size = example.inputs[source.input].shape()[source.axis];
    source = {.from_data = true, .most = size};
    add_input(format("n{}", id),
              counted.inputs.emplace_back(Tensor::of_integers({size}).reshaped({})));
    pauses.push_back({.position = nodes.size(), .measures = {{nodes.size() - 1, id}}});
  }

  std::vector<ValueId> moved_to;
  for (Node node : example.graph.nodes) {
    for (ValueId& input : node.inputs) input = moved_to[input];
    if (node.as<Input>()) {
      node.op = std::make_shared<View>(node.type.shape, axis_variables(node.type.shape));
      const auto port = std::ranges::find(graph.inputs, moved_to.size(), &Port::value);
      node.inputs = {static_cast<ValueId>(port - graph.inputs.begin())};
    }
    moved_to.push_back(nodes.size());
    nodes.push_back(std::move(node));
  }
  graph.replace_nodes(std::move(nodes), moved_to);
  graph.inputs = std::move(inputs);
  graph.pauses = std::move(pauses);
  return counted;
}

CountedInputs::CountedInputs(const Example& example,
                             const std::function<int64_t(int64_t)>& count_of) {
  Bindings bindings = example.bindings();
  for (int64_t& size : bindings.symbols) size = count_of(size);
  for (const Port& port : example.graph.inputs) {
    const Tensor& all = example.inputs[cropped.size()];
    const Tensor& part =
        cropped.emplace_back(all.dtype(), bindings(example.graph.type_of(port).shape));
    const Tensor& padded = counted.emplace_back(all.dtype(), all.shape());
    for (int64_t i = 0; is_float(all.dtype()) && i < all.count(); ++i)
      padded.set(i, from_real(NAN, all.dtype()));
    for_each_point(whole(part.shape()), [&](const Point& at) {
      part.view().set(at, all.view().get(at));
      padded.view().set(at, all.view().get(at));
    });
  }
  for (size_t id = 0; id < bindings.symbols.size(); ++id)
    if (is_input_size(example.graph.symbols[id]))
      counted.push_back(Tensor::of_integers({bindings.symbols[id]}).reshaped({}));
}

const std::vector<Case>& counted_cases() {
  static const std::vector<Case> kCases{{"sorts", counted_sorts},
                                        {"scans_and_scatters", counted_scans_and_scatters},
                                        {"suppression", counted_suppression},
                                        {"recurrence", counted_recurrence},
                                        {"products", counted_products},
                                        {"attention", counted_attention},
                                        {"batch_of_images", counted_batch_of_images},
                                        {"movement", counted_movement}};
  return kCases;
}

}  // namespace keel::core::test
