// An unrolled recurrent layer convolves a Concat of its state and a context that never changes.
// The context's share of the sums is the same at every step.
#include <algorithm>

#include "graph/elementwise.h"
#include "passes/concat_parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

constexpr int kFewestUses = 3;

std::vector<ConcatPart> nested_parts(const MatrixNode& layer) {
  constexpr int kDepth = 2;
  return layer.residual ? std::vector<ConcatPart>() : input_parts(layer, kDepth);
}

// By a layer's position, for each of its parts: a key that is equal where their sums are, if other
// layers have those sums too.
using RepeatedSums = std::map<ValueId, std::vector<std::optional<Fingerprint>>>;

RepeatedSums find_repeated_sums(const Graph& graph) {
  constexpr int64_t kFewestTerms = 256;  // A shorter sum is computed as fast as it is read.
  RepeatedSums found;
  std::map<Fingerprint, int> uses;
  Rewrite::run(graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
    const std::optional<MatrixNode> layer = MatrixNode::of(node, inputs);
    if (!layer) return {};
    const Windows windows = layer->conv ? layer->conv->windows : Windows();
    const Fingerprint filter = fingerprint_of(windows).with(layer->weights.id());
    for (const ConcatPart& part : nested_parts(*layer)) {
      std::optional<Fingerprint>& key = found[rewrite.current()].emplace_back();
      if (part.channels.size() * product(tap_counts(windows)).constant() < kFewestTerms) continue;
      key = filter.with(part.value.id()).with(part.channels.begin);
      ++uses[*key];
    }
    return {};
  });
  for (auto& [layer, keys] : found)
    for (std::optional<Fingerprint>& key : keys)
      if (key && uses[*key] < kFewestUses) key.reset();
  return found;
}

}  // namespace

Graph share_repeated_sums(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  const auto shares_weights = [&](const Node& node) {
    return node.role() == Role::Matrix && uses[node.inputs[1]] >= kFewestUses;
  };
  if (std::ranges::none_of(graph.nodes, shares_weights)) return graph;
  const RepeatedSums repeated = find_repeated_sums(graph);
  std::map<Fingerprint, Value> sums;
  std::map<Fingerprint, Value> other_weights;
  return Rewrite::run(graph,
                      [&](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
                        const auto found = repeated.find(rewrite.current());
                        if (found == repeated.end()) return {};
                        MatrixNode layer = *MatrixNode::of(node, inputs);
                        const std::vector<ConcatPart> parts = nested_parts(layer);
                        if (parts.size() != found->second.size()) return {};
                        std::vector<ConcatPart> others;
                        Fingerprint shared;
                        for (size_t i = 0; i < parts.size(); ++i) {
                          const std::optional<Fingerprint>& key = found->second[i];
                          if (!key) {
                            others.push_back(parts[i]);
                            continue;
                          }
                          Value& sum = sums[*key];
                          if (!sum) sum = sum_over(layer, parts[i]).build();
                          layer.residual = layer.residual ? layer.residual + sum : sum;
                          shared = shared.with(*key);
                        }
                        if (others.empty() || !layer.residual) return {};
                        Value& weights = other_weights[shared];
                        if (!weights) weights = weights_for(layer, others);
                        return restricted_to(layer, others, weights).build();
                      });
}

}  // namespace keel::core
