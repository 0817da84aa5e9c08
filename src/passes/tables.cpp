// The builder folds no node that is much larger than its inputs, and so none that follows one. A
// table that the model gathers or multiplies from constants would then be made again in every run.
#include <algorithm>

#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/count.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/resize.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

// Roughly, for the primitives whose work is not in proportion to their results.
double terms_per_element(Value x) {
  double terms = 1;
  if (const auto* pool = x.as<Pool>())
    for (const Window& window : pool->windows) terms *= static_cast<double>(window.size);
  if (const auto* resize = x.as<Resize>())
    for (const Resize::Axis& axis : resize->axes) terms *= typical(axis.taps);
  if (x.as<Conv>() || x.as<Recurrence>())
    for (size_t axis = 1; axis < x.input(1).rank(); ++axis)
      terms *= typical(x.input(1).shape()[axis]);
  if (x.as<MatMul>()) terms = typical(x.input(0).size(-1));
  if (x.as<Attention>()) terms = 2 * typical(x.input(1).size(2));
  return terms;
}

class TableFolder {
 public:
  Value operator()(Rewrite& rewrite, const Node& node, const Values& inputs) {
    // Maps and Views cost nothing in the kernel that reads them.
    const bool needs_kernel = node.role() != Role::Elementwise && node.role() != Role::Movement;
    const auto is_foldable = [&](Value input) {
      return input.constant() || foldable_.contains(input.id());
    };
    const std::optional<Extents> shape = fixed(node.type.shape);
    if (!shape || volume(whole(*shape)) > kLargestTable || node.op->depends_on_symbols() ||
        node.role() == Role::Source || node.as<Count>() ||
        !std::ranges::all_of(inputs, is_foldable))
      return {};
    const Value value = rewrite.builder().add(node.op, inputs);
    foldable_.insert(value.id());
    return needs_kernel ? folded(value) : value;
  }

 private:
  static constexpr double kLargestTable = 1 << 19;

  Value folded(Value x, int depth = 0) {
    constexpr int kDeepest = 64;
    if (const auto found = folded_.find(x.id()); found != folded_.end()) return found->second;
    if (x.constant() || depth > kDeepest || work_of(x) > allowance_) return x;
    allowance_ -= work_of(x);
    Values inputs = inputs_of(x);
    for (Value& input : inputs) input = folded(input, depth + 1);
    if (!std::ranges::all_of(inputs, &Value::constant)) return x;
    return folded_[x.id()] = x.builder().materialized(x.builder().add(x.node().op, inputs));
  }

  // In elements.
  static double work_of(Value x) {
    constexpr double kTermsPerElement = 16;
    // Finding each of a filter's taps costs as much as an element, however few channels it has.
    const double taps = x.as<Conv>() ? typical(product(tap_counts(x.as<Conv>()->windows))) : 1;
    return typical(product(x.shape())) * (taps + terms_per_element(x) / kTermsPerElement);
  }

  std::set<ValueId> foldable_;
  std::map<ValueId, Value> folded_;
  double allowance_ = 1 << 23;  // It bounds the time that reference kernels add to loading.
};

}  // namespace

Graph fold_tables(const Graph& graph) { return Rewrite::run(graph, TableFolder()); }

}  // namespace keel::core
