// A GPU launches a matrix kernel for the capacity of each held count. Rows and columns beyond a
// count hold garbage, which is harmless, as no other row or column depends on it. That is not so
// along an axis that is summed over, which is filled up with zeros here.
#include "graph/held_counts.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "passes/matrix_node.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

class Padder {
 public:
  explicit Padder(const Graph& graph) : held_(graph) {}

  Value operator()(Rewrite&, const Node& node, const Values& inputs) const {
    const auto is_counted = [&](Value x) { return held_.are_in(x.shape()); };
    if (node.role() != Role::Matrix || std::ranges::none_of(inputs, is_counted)) return {};
    if (const auto* attention = node.as<Attention>())
      return padded(*attention, inputs, node.type.shape);

    const Shape& result = node.type.shape;
    MatrixNode layer = *MatrixNode::of(node, inputs);
    if (layer.residual) layer.residual = with_shape(layer.residual, result);
    if (!layer.conv) {
      const Dim depth = common(layer.x.size(-1), layer.weights.size(-2));
      layer.x = padded(layer.x, layer.x.rank() - 1, depth, result);
      layer.weights = padded(layer.weights, layer.weights.rank() - 2, depth,
                             {result.end() - std::ssize(layer.weights.shape()), result.end()});
      for (Value* per_column : {&layer.bias, &layer.scale})
        if (*per_column) *per_column = with_shape(*per_column, {result.back()});
    }
    return layer.build();
  }

 private:
  // Sizes that are only required to be equal may have different capacities.
  Value with_shape(Value x, const Shape& shape) const {
    if (x.shape() == shape || !(held_.are_in(x.shape()) || held_.are_in(shape))) return x;
    return view(x, shape, [](const Index& at) { return at; });
  }

  // Of two sizes that are required to be equal, one that has no count if there is one.
  Dim common(const Dim& a, const Dim& b) const { return held_.are_in(a) ? b : a; }

  // `x` with the sizes of `shape`, but along one axis with `size` elements and then zeros.
  Value padded(Value x, size_t axis, const Dim& size, Shape shape) const {
    shape[axis] = size;
    x = with_shape(x, shape);
    return held_.are_in(size) ? pad_to(x, axis, held_.capacity(size)) : x;
  }

  Value padded(Attention attention, Values inputs, const Shape& result) const {
    const Dim keys = common(inputs[1].size(2), inputs[2].size(2));
    if (held_.are_in(keys)) attention.live_keys = keys;
    inputs[1] = padded(inputs[1], 2, keys, inputs[0].shape());
    inputs[2] = padded(inputs[2], 2, keys, result);
    if (inputs.size() > 3) {
      Shape shape = result;
      for (const size_t axis : {0, 1})
        if (inputs[3].shape()[axis].is(1)) shape[axis] = 1;
      inputs[3] = padded(inputs[3], 3, keys, shape);
    }
    return inputs[0].builder().add(attention, inputs);
  }

  HeldCounts held_;
};

}  // namespace

Graph pad_sums_to_capacity(const Graph& graph) { return Rewrite::run(graph, Padder(graph)); }

}  // namespace keel::core
