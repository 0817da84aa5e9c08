// Two layers with no activation between them are one, whose weights are the product of theirs.
#include <algorithm>

#include "graph/movement.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/view.h"
#include "passes/concat_parts.h"
#include "passes/float_weights.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace keel::core {
namespace {

// A layer with no epilogue but a bias, whose channels reach one reader along an axis of that.
struct LinearSource {
  Value result;
  MatrixNode layer;
  std::optional<View> view;  // Between the two. It only moves pixels.
  size_t axis = 0;

  static std::optional<LinearSource> of(const Rewrite& rewrite, Value x, size_t axis) {
    const auto* view = rewrite.sole<View>(x);
    const Value result = view ? x.input(0) : x;
    const std::optional<MatrixNode> layer = MatrixNode::of(result.node(), inputs_of(result));
    if (!layer || !rewrite.is_sole(result) || !can_reweigh(rewrite, *layer) || layer->residual ||
        layer->activation || (layer->conv && layer->conv->groups != 1))
      return std::nullopt;
    if (!view)
      return layer->channel_axis() == axis ? std::optional<LinearSource>({result, *layer, {}, axis})
                                           : std::nullopt;
    if (!view->conditions.empty() || product(view->shape) != product(result.shape()) ||
        axis_kept_whole(*view, result.shape(), layer->channel_axis()) != axis)
      return std::nullopt;
    return LinearSource{result, *layer, *view, axis};
  }

  // Whether one layer in place of both multiplies no more, and is quick to make.
  bool is_worth_merging(int64_t results) const {
    constexpr double kMostWork = 1 << 26;
    const double weights = typical(product(layer.weights.shape()));
    const double width = typical(layer.weights.shape()[layer.weights_out_axis()]);
    const auto columns = static_cast<double>(results);
    return weights / width * columns <= weights + width * columns && weights * columns <= kMostWork;
  }

  // A tensor of the result's pixels and any channels, as the reader would see it.
  Value viewed(Value x) const {
    return view ? with_axis_resized(*view, x, layer.channel_axis(), axis) : x;
  }

  // The reader's bias, once this layer's has passed through `matrix`. Null if it overflows.
  Value bias_after(const Tensor& matrix, Value bias) const {
    const Tensor own = layer.bias.constant()->converted(DType::F32);
    const Tensor sums = matrix_product(own.reshaped({1, own.count()}), matrix);
    for (int64_t i = 0; bias && i < sums.count(); ++i)
      singles_of(sums)[i] += static_cast<float>(bias.constant()->real(i));
    return weights_like(layer.bias, sums.reshaped({sums.count()}));
  }
};

int64_t results_of(const MatrixNode& layer) {
  return layer.weights.shape()[layer.weights_out_axis()].constant();
}

// The first layer takes the second's weights and epilogue.
Value merged_into_source(Rewrite& rewrite, const MatrixNode& second) {
  const auto source = LinearSource::of(rewrite, second.x, second.channel_axis());
  if (!source || !source->is_worth_merging(results_of(second)) || (second.residual && source->view))
    return {};
  const Tensor matrix = weight_matrix(second);
  MatrixNode both = source->layer;
  both.bias = both.bias ? source->bias_after(matrix, second.bias) : second.bias;
  if ((source->layer.bias && !both.bias) ||
      !set_weight_matrix(both, matrix_product(weight_matrix(both), matrix)))
    return {};
  both.residual = second.residual;
  both.activation = second.activation;
  rewrite.builder().absorb_origins(source->result);
  return source->viewed(both.build());
}

// The layer reads the input of a pointwise layer in place of its result, which may be a part of a
// Concat.
Value merged_into_reader(Rewrite& rewrite, MatrixNode layer) {
  const size_t axis = layer.channel_axis();
  std::vector<ConcatPart> parts = input_parts(layer);
  if (parts.empty()) parts = {{layer.x, {0, layer.x.shape()[axis].constant()}}};
  const auto source_of = [&](const ConcatPart& part) {
    const auto source = LinearSource::of(rewrite, part.value, axis);
    // A wider input would take longer to copy into the Concat, or through the View.
    return source && is_pointwise(source->layer) && source->is_worth_merging(results_of(layer)) &&
                   source->layer.x.shape()[source->layer.channel_axis()].constant() <=
                       part.channels.size()
               ? source
               : std::nullopt;
  };
  const auto merges = [&](const ConcatPart& part) { return source_of(part).has_value(); };
  if (!rewrite.is_sole(layer.x) || std::ranges::none_of(parts, merges)) return {};
  Values inputs;
  Values weights;
  for (const ConcatPart& part : parts) {
    MatrixNode share = sum_over(layer, part);
    if (const auto source = source_of(part)) {
      const Tensor matrix = weight_matrix(share);
      if (source->layer.bias) layer.bias = source->bias_after(matrix, layer.bias);
      if ((source->layer.bias && !layer.bias) ||
          !set_weight_matrix(share, matrix_product(weight_matrix(source->layer), matrix)))
        return {};
      rewrite.builder().absorb_origins(source->result);
      share.x = source->viewed(source->layer.x);
    }
    inputs.push_back(share.x);
    weights.push_back(share.weights);
  }
  layer.x = concat(inputs, axis);
  layer.weights = concat(weights, layer.weights_in_axis());
  return layer.build();
}

// A quick test, which spares most graphs a rewrite.
bool may_have_chain(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<bool> is_linear(graph.nodes.size());
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    const auto* conv = node.as<Conv>();
    if ((conv && conv->groups == 1) || node.as<MatMul>()) {
      if (is_linear[node.inputs[0]]) return true;
      const Epilogue epilogue = epilogue_of(node);
      is_linear[value] = !epilogue.activation && !epilogue.residual && uses[value] == 1;
    } else if (node.role() == Role::Movement) {
      is_linear[value] =
          std::ranges::any_of(node.inputs, [&](ValueId input) { return is_linear[input]; });
    }
  }
  return false;
}

}  // namespace

Graph merge_linear_chains(const Graph& graph, const Target& target) {
  if (!may_have_chain(graph)) return graph;
  return Rewrite::run(graph,
                      [&](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
                        const std::optional<MatrixNode> layer = MatrixNode::of(node, inputs);
                        if (!layer || !can_reweigh(rewrite, *layer) || !is_pointwise(*layer))
                          return {};
                        if (!target.favours_wide_layers() && !rewrite.is_sole(layer->weights))
                          return {};
                        Value merged = merged_into_source(rewrite, *layer);
                        if (!merged) merged = merged_into_reader(rewrite, *layer);
                        return merged && merged.type() == node.type ? merged : Value();
                      });
}

}  // namespace keel::core
