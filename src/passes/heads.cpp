// Attention reads its heads in place only if their width is aligned. The zeros that widen a head
// are put into the weights of the layers around it, so that no kernel has to copy it.
#include <algorithm>

#include "base/checked.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/map.h"
#include "graph/primitives/row.h"
#include "passes/float_weights.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace keel::core {
namespace {

constexpr size_t kWidthAxis = 3;

struct HeadWidth {
  int64_t given = 0;
  int64_t padded = 0;

  // A constant with zeros after each head along an axis.
  Value spread(Value constant, size_t axis) const {
    const Tensor& from = *constant.constant();
    Extents shape = from.shape();
    shape[axis] = shape[axis] / given * padded;
    const Tensor to(from.dtype(), shape);
    const int64_t bytes = row_major_strides(shape)[axis] * size_of(from.dtype());
    for (int64_t head = 0; head < from.bytes() / (given * bytes); ++head)
      std::copy_n(from.data() + head * given * bytes, given * bytes,
                  to.data() + head * padded * bytes);
    return constant.builder().add_constant(to);
  }
};

// Whether only `view.source[axis]` varies along the View's axis `along`.
bool varies_alone(const View& view, size_t axis, size_t along) {
  for (size_t other = 0; other < view.source.size(); ++other)
    if (other != axis && varies_along(view.source[other], along)) return false;
  return true;
}

// At most how many places a View reads along an axis of its input.
double places_read(const View& view, size_t axis) {
  double count = 1;
  for (size_t along = 0; along < view.shape.size(); ++along)
    if (varies_along(view.source[axis], along)) count *= typical(view.shape[along]);
  return count;
}

bool reads_slot(const Expr& x, int slot) {
  bool found = false;
  for_each_node({x},
                [&](const Expr& each) { found |= each->op == Op::Operand && each->slot == slot; });
  return found;
}

// Whether it is that operand times factors that do not depend on it. One that does may be infinite
// at zero, as in x log x.
bool is_proportional(const Expr& x, int slot) {
  if (x->op == Op::Operand) return x->slot == slot;
  if (x->op != Op::Mul && x->op != Op::Div) return false;
  return reads_slot(x[1], slot)
             ? x->op == Op::Mul && !reads_slot(x[0], slot) && is_proportional(x[1], slot)
             : is_proportional(x[0], slot);
}

class HeadPadder {
 public:
  explicit HeadPadder(const Target& target) : target_(target) {}

  Value operator()(Rewrite& rewrite, const Node& node, const Values& inputs) {
    if (const std::optional<MatrixNode> layer = MatrixNode::of(node, inputs))
      return of_padded_heads(rewrite, *layer);
    if (!node.as<Attention>()) return {};
    shares_.clear();
    Values operands = padded_operands(rewrite, inputs);
    // A layer that still has readers of its narrow heads would be computed twice.
    const size_t known = kept_narrow_.size();
    for (const auto& [layer, share] : shares_)
      if (share < kWholeShare) kept_narrow_.insert(layer);
    if (kept_narrow_.size() > known) operands = padded_operands(rewrite, inputs);

    const Value result = rewrite.builder().add(node.op, operands);
    const HeadWidth width = width_of(inputs[2]);
    if (width.padded == width.given) return result;
    widths_[result.id()] = width;
    return slice(result, kWidthAxis, 0, width.given);
  }

 private:
  static constexpr double kWholeShare = 0.999;

  HeadWidth width_of(Value x) const {
    const int64_t given = x.size(kWidthAxis).value().value_or(0);
    return {given, round_up(given, target_.channel_multiple(target_.matrix_type(x.dtype())))};
  }

  Values padded_operands(Rewrite& rewrite, Values inputs) {
    for (Value& x : std::span(inputs).first(3))
      if (const HeadWidth width = width_of(x); width.padded > width.given)
        x = padded(rewrite, x, kWidthAxis, width);
    return inputs;
  }

  Value padded(Rewrite& rewrite, Value x, size_t axis, const HeadWidth& width, int depth = 0) {
    constexpr int kDeepest = 8;
    const std::vector<OriginPtr> origins = rewrite.builder().origins();
    rewrite.builder().set_origins(x.node().origins);
    const Value early = rewrite.is_sole(x) && depth < kDeepest
                            ? padded_at_source(rewrite, x, axis, width, depth + 1)
                            : Value();
    rewrite.builder().set_origins(origins);
    return early ? early : pad_to(x, axis, width.padded);
  }

  Value padded_at_source(Rewrite& rewrite, Value x, size_t axis, const HeadWidth& width,
                         int depth) {
    Builder& builder = x.builder();
    Values inputs = inputs_of(x);
    if (const auto* norm = x.as<Norm>()) {
      // Zeros add nothing to a sum of squares.
      if (norm->centred || !norm->formula || norm->axes != Axes{axis} ||
          !is_proportional(norm->formula, 0))
        return {};
      return builder.add(x.node().op, {padded(rewrite, inputs[0], axis, width, depth)});
    }
    if (x.as<Map>()) {
      Map map = *x.as<Map>();
      const auto spans_axis = [&](Value input) {
        const size_t missing = x.rank() - input.rank();
        return axis >= missing && !input.shape()[axis - missing].is(1);
      };
      const auto head = std::ranges::find_if(inputs, spans_axis);
      if (std::ranges::count_if(inputs, spans_axis) != 1 || head->shape() != x.shape() ||
          !map.reads_only_operands() ||
          !is_proportional(map.formula, static_cast<int>(head - inputs.begin())))
        return {};
      *head = padded(rewrite, *head, axis, width, depth);
      map.result.shape[axis] = width.padded;
      return builder.add(map, inputs);
    }
    auto [source, view] = behind_views(x);
    if (source == x) return {};
    if (const auto layer = MatrixNode::of(source.node(), inputs_of(source)))
      return padded_in_weights(rewrite, source, *layer, view, axis, width);
    for (size_t from = 0; from < source.rank(); ++from)
      if (axis_kept_whole(view, source.shape(), from) == axis)
        return with_axis_resized(view, padded(rewrite, source, from, width, depth), from, axis);
    return {};
  }

  // `view` splits the layer's channels into heads, whose width is its `axis`.
  Value padded_in_weights(const Rewrite& rewrite, Value result, MatrixNode layer, View view,
                          size_t axis, const HeadWidth& width) {
    const size_t channels = layer.channel_axis();
    const Dim start = view.source[channels] - axis_variable(axis, width.given);
    // Keys, queries and values may all come from one layer. Any other reader would need it twice.
    const bool is_shared = typical(product(result.shape())) >= 2 * typical(product(view.shape));
    if (!can_reweigh(rewrite, layer) || layer.residual || layer.activation ||
        kept_narrow_.contains(result.id()) || (layer.conv && layer.conv->groups != 1) ||
        !(rewrite.is_sole(result) || is_shared) || varies_along(start, axis) ||
        !varies_alone(view, channels, axis) || !provably_multiple(start, width.given) ||
        !provably_multiple(result.shape()[channels], width.given))
      return {};
    if (is_shared)
      shares_[result.id()] += places_read(view, channels) / typical(result.shape()[channels]);
    Builder& builder = result.builder();
    Value& wide = layers_[{result.id(), width.given}];
    if (!wide) {
      builder.set_origins(result.node().origins);
      layer.weights = width.spread(layer.weights, layer.weights_out_axis());
      if (layer.bias) layer.bias = width.spread(layer.bias, 0);
      wide = layer.build();
    }
    view.shape[axis] = width.padded;
    view.source[channels] =
        floor_div(start, width.given) * width.padded + axis_variable(axis, width.padded);
    return builder.add(view, {wide});
  }

  // A layer that reads the joined heads reads their padding too, with weights of zero.
  Value of_padded_heads(const Rewrite& rewrite, MatrixNode layer) {
    if (widths_.empty() || !can_reweigh(rewrite, layer) || !is_pointwise(layer)) return {};
    auto [source, view] = behind_views(layer.x);
    const auto found = widths_.find(source.id());
    if (found == widths_.end()) return {};
    const HeadWidth& width = found->second;
    const size_t axis = layer.channel_axis();
    const Dim channel = axis_variable(axis, view.shape[axis]);
    if (view.shape[axis] != source.size(1) * width.given ||
        view.source[1] != floor_div(channel, width.given) ||
        view.source[kWidthAxis] != mod(channel, width.given) ||
        varies_along(view.source[0], axis) || varies_along(view.source[2], axis))
      return {};
    view.shape[axis] = source.size(1) * width.padded;
    const Dim wide = axis_variable(axis, view.shape[axis]);
    view.source[1] = floor_div(wide, width.padded);
    view.source[kWidthAxis] = mod(wide, width.padded);
    layer.x = source.builder().add(view, {source});
    layer.weights = width.spread(layer.weights, layer.weights_in_axis());
    return layer.build();
  }

  const Target& target_;
  std::map<ValueId, HeadWidth> widths_;  // Of each padded Attention's result.
  std::map<std::pair<ValueId, int64_t>, Value> layers_;
  // For each layer that makes several operands, the share of its channels that are read padded.
  std::map<ValueId, double> shares_;
  std::set<ValueId> kept_narrow_;
};

}  // namespace

Graph pad_heads(const Graph& graph, const Target& target) {
  return Rewrite::run(graph, HeadPadder(target));
}

}  // namespace keel::core
