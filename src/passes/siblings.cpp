#include <algorithm>

#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "passes/matrix_node.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

using Family = std::vector<ValueId>;

// Layers with the same key differ in nothing but their constants' values and output channels.
std::optional<Fingerprint> kinship(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  const auto* product = node.as<MatMul>();
  if (conv ? conv->groups != 1 : !product || graph[node.inputs[1]].type.rank() != 2) return {};
  const Epilogue epilogue = epilogue_of(node);
  if (epilogue.residual || graph[node.inputs[0]].as<Constant>()) return {};
  Fingerprint key = epilogue.activation ? epilogue.activation->fingerprint : Fingerprint();
  key = key.with(node.inputs[0]).with(conv != nullptr).with(epilogue.scale);
  key = key.with(static_cast<uint64_t>(node.type.dtype)).with(epilogue.is_plain());
  key = key.with(epilogue.is_strict);
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const auto* constant = graph[node.inputs[i]].as<Constant>();
    if (!constant || constant->tensor.count() == 0) return {};
    if (!epilogue.is_plain()) key = key.with(static_cast<uint64_t>(constant->tensor.dtype()));
  }
  return conv ? key.with(fingerprint_of(conv->windows)) : key;
}

// By each member.
std::map<ValueId, Family> find_families(const Graph& graph) {
  // These would have to be copied out of a wider result.
  std::vector<bool> stays_apart(graph.nodes.size());
  for (const Node& node : graph.nodes)
    for (size_t i = 0; i < node.inputs.size(); ++i)
      if (node.as<Concat>() || (node.as<MatMul>() && i > 1)) stays_apart[node.inputs[i]] = true;
  std::map<Fingerprint, Family> by_key;
  for (ValueId value = 0; value < graph.nodes.size(); ++value)
    if (const auto key = kinship(graph, graph[value]); key && !stays_apart[value])
      by_key[*key].push_back(value);
  std::map<ValueId, Family> families;
  for (const auto& [key, family] : by_key)
    if (family.size() > 1)
      for (const ValueId member : family) families[member] = family;
  return families;
}

Tensor joined(const std::vector<Tensor>& parts, size_t axis) {
  Extents shape = parts.front().shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.shape()[axis];
  const int64_t rows = axis == 0 ? 1 : shape[0];
  Tensor all(parts.front().dtype(), shape);
  std::byte* to = all.data();
  for (int64_t row = 0; row < rows; ++row)
    for (const Tensor& part : parts)
      to = std::copy_n(part.data() + row * (part.bytes() / rows), part.bytes() / rows, to);
  return all;
}

class Merger {
 public:
  explicit Merger(const Graph& graph) : graph_(graph), families_(find_families(graph)) {}

  Value operator()(Rewrite& rewrite, const Node& node, const Values& inputs) {
    const auto found = families_.find(rewrite.current());
    if (found == families_.end()) return {};
    const Family& family = found->second;
    const size_t axis = node.as<Conv>() ? 1 : node.type.rank() - 1;
    Value& wide = merged_[family.front()];
    if (!wide) wide = merge(family, node, inputs);
    rewrite.builder().set_origins(node.origins);
    Dim start = 0;
    for (size_t i = 0; family[i] != rewrite.current(); ++i)
      start = start + graph_[family[i]].type.shape[axis];
    return slice(wide, axis, start, node.type.shape[axis]);
  }

 private:
  Value merge(const Family& family, const Node& first, const Values& inputs) {
    Builder& builder = inputs[0].builder();
    std::vector<OriginPtr> origins;
    for (const ValueId member : family)
      origins.insert(origins.end(), graph_[member].origins.begin(), graph_[member].origins.end());
    builder.set_origins(std::move(origins));
    MatrixNode layer = *MatrixNode::of(first, inputs);
    layer.weights = join_inputs(builder, family, [](const Epilogue&) { return 1; }, !layer.conv);
    layer.bias = join_inputs(builder, family, [](const Epilogue& epilogue) {
      return epilogue.bias ? Epilogue::kBiasInput : 0;
    });
    layer.scale = join_inputs(builder, family, [](const Epilogue& epilogue) {
      return epilogue.scale ? epilogue.scale_input() : 0;
    });
    return layer.build();
  }

  // Joins a constant input of each member. `which` gives 0 for one that lacks it, and gets zeros.
  Value join_inputs(Builder& builder, const Family& family,
                    const std::function<size_t(const Epilogue&)>& which, size_t axis = 0) {
    std::vector<std::pair<ValueId, bool>> sources;
    std::optional<DType> dtype;
    for (const ValueId member : family) {
      const size_t input = which(epilogue_of(graph_[member]));
      sources.emplace_back(graph_[member].inputs[std::max<size_t>(input, 1)], input > 0);
      if (input > 0) dtype = graph_[sources.back().first].type.dtype;
    }
    if (!dtype) return {};
    // Heads that are applied to several levels of a pyramid still share their weights.
    Value& all = constants_[sources];
    if (all) return all;
    std::vector<Tensor> parts;
    for (const auto& [source, is_given] : sources) {
      const Tensor& tensor = graph_[source].as<Constant>()->tensor;
      const int64_t channels =
          tensor.shape()[graph_[family[0]].as<Conv>() ? 0 : tensor.shape().size() - 1];
      parts.push_back(is_given ? tensor : Tensor(*dtype, {channels}));
    }
    return all = builder.add_constant(joined(parts, axis));
  }

  const Graph& graph_;
  std::map<ValueId, Family> families_;
  std::map<ValueId, Value> merged_;  // By the first member.
  std::map<std::vector<std::pair<ValueId, bool>>, Value> constants_;
};

}  // namespace

Graph merge_siblings(const Graph& graph) { return Rewrite::run(graph, Merger(graph)); }

}  // namespace keel::core
