#include <algorithm>
#include <cmath>

#include "graph/primitives/grid_sample.h"
#include "graph/primitives/map.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/resize.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "passes/passes.h"

namespace keel::core {
namespace {

// In nodes of a formula. The first bounds a kernel's compile time and the depth of its lowering.
constexpr double kLargestKernel = 1500;
constexpr double kCheap = 12;
// How often an element may be computed before it is better stored: any, and a cheap one.
constexpr double kMostRepeats = 1.5;
constexpr double kMostCheapRepeats = 4.5;
constexpr int kLongestCheapChain = 8;

// A kernel's need for a value.
struct Demand {
  ValueId kernel = 0;
  bool direct = true;  // At the index that the kernel stores, through Maps alone.
  double repeats = 1;  // How often each element is computed.
  double copies = 1;   // How often the value's formula is written out.
};

double elements(const Node& node) { return std::max(typical(product(node.type.shape)), 1.0); }

// How many elements of an input make one of the output.
double taps(const Node& node, size_t input) {
  if (const auto* pool = node.as<Pool>()) return typical(product(tap_counts(pool->windows)));
  if (const auto* resize = node.as<Resize>())
    return std::pow(resize->filter.taps(), resize->axes.size());
  if (node.as<RegionSample>()) return 16;
  if (const auto* sample = node.as<GridSample>())
    return input == 0 ? std::pow(sample->filter.taps(), node.type.rank() - 2) : 2;
  return 1;
}

double formula_size(const Node& node) {
  const auto* map = node.as<Map>();
  if (map) return static_cast<double>(map->formula->size);
  return 4 * (static_cast<double>(node.inputs.size()) + (node.as<Pool>() ? 1 : taps(node, 0)));
}

bool is_cheap(const Graph& graph, const Node& node) {
  const auto is_tensor = [&](ValueId input) { return !graph[input].as<Constant>(); };
  const auto* map = node.as<Map>();
  if (!map || formula_size(node) > kCheap || std::ranges::count_if(node.inputs, is_tensor) > 1)
    return false;
  bool plain = true;
  for_each_node({map->formula}, [&](const Expr& part) {
    plain = plain && part->op != Op::Pow && (part->op < Op::Sqrt || part->op >= Op::Add);
  });
  return plain;
}

void add(std::vector<Demand>& demands, const Demand& demand) {
  const auto same = std::ranges::find(demands, demand.kernel, &Demand::kernel);
  if (same == demands.end())
    demands.push_back(demand);
  else if (!same->direct || !demand.direct)
    *same = {demand.kernel, false, same->repeats + demand.repeats, same->copies + demand.copies};
}

// Whether each value comes from its own index in a few operations, as a range does.
std::vector<bool> find_free(const Graph& graph) {
  std::vector<double> costs;
  std::vector<bool> found;
  for (const Node& node : graph.nodes) {
    double cost = node.as<View>() ? 0 : is_cheap(graph, node) ? formula_size(node) : HUGE_VAL;
    for (const ValueId input : node.inputs) cost += costs[input];
    costs.push_back(cost);
    found.push_back(cost <= kCheap);
  }
  return found;
}

class Fusion {
 public:
  Fusion(const Graph& graph, std::vector<bool> stored, const Target& target)
      : graph_(graph),
        target_(target),
        uses_(graph.use_counts()),
        is_free_(find_free(graph)),
        stored_(std::move(stored)),
        demands_(stored_.size()),
        sizes_(stored_.size()),
        has_row_(stored_.size()) {}

  // From the outputs backwards, so that all of a value's users are settled before it is.
  std::vector<bool> run() {
    for (ValueId value = stored_.size(); value-- > 0;) {
      const Node& node = graph_[value];
      if (node.role() == Role::Source) continue;
      if (!stored_[value] && !can_inline(value)) stored_[value] = true;
      if (stored_[value]) demands_[value] = {{value}};
      for (const Demand& demand : demands_[value]) {
        sizes_[demand.kernel] += formula_size(node) * demand.copies;
        if (node.role() == Role::Row) has_row_[demand.kernel] = true;
        for (size_t i = 0; i < node.inputs.size(); ++i) pass_on(demand, node, i);
      }
    }
    return std::move(stored_);
  }

 private:
  bool can_inline(ValueId value) const {
    const Node& node = graph_[value];
    const std::vector<Demand>& demands = demands_[value];
    if (is_free_[value]) return true;
    for (const Demand& demand : demands)
      if (sizes_[demand.kernel] + formula_size(node) * demand.copies > kLargestKernel) return false;
    if (node.as<View>()) return true;
    if (node.role() == Role::Row)
      return demands.size() == 1 && demands.front().direct && !has_row_[demands.front().kernel];
    const auto is_indirect = [](const Demand& demand) { return !demand.direct; };
    if (finishes_row(node) && (demands.size() > 1 || std::ranges::any_of(demands, is_indirect)))
      return false;
    if (is_cheaper_than_launch(node)) return true;
    // Several kernels may each need a part of it.
    double repeats = 0;
    for (const Demand& demand : demands) repeats += demand.repeats;
    const bool may_repeat = demands.size() == 1 && is_cheap(graph_, node);
    return repeats <= (may_repeat ? kMostCheapRepeats : kMostRepeats);
  }

  ValueId tensor_input(const Node& map) const {
    const auto is_tensor = [&](ValueId input) { return !graph_[input].as<Constant>(); };
    const auto found = std::ranges::find_if(map.inputs, is_tensor);
    return found != map.inputs.end() ? *found : map.inputs.front();
  }

  // A gain or a cast that alone reads a row primitive. One of the two must be stored, and it is the
  // later that a layer can read in place.
  bool finishes_row(const Node& node) const {
    const Node* step = &node;
    for (int length = 0; length < kLongestCheapChain; ++length) {
      if (step->inputs.empty() || !is_cheap(graph_, *step)) return false;
      const ValueId source = tensor_input(*step);
      step = &graph_[source];
      if (uses_[source] > 1 || stored_[source] || step->type.shape != node.type.shape) return false;
      if (step->role() == Role::Row) return true;
    }
    return false;
  }

  // A few operations on a small tensor that is stored in any case, however often they are repeated.
  bool is_cheaper_than_launch(const Node& node) const {
    constexpr double kMostElements = 1 << 14;
    if (!target_.favours_wide_layers() || elements(node) > kMostElements) return false;
    const Node* step = &node;
    for (int length = 0; length < kLongestCheapChain; ++length) {
      if (step->inputs.empty() || !(step->as<View>() || is_cheap(graph_, *step))) return false;
      const ValueId source = tensor_input(*step);
      step = &graph_[source];
      if (stored_[source] || (uses_[source] > 1 && step->as<Map>() && !is_cheap(graph_, *step)))
        return true;
    }
    return false;
  }

  // How many of the node's elements are computed together, from one reading of the input.
  double sharers(const Node& node, size_t input) const {
    if (!node.as<GridSample>() || input != 1) return 1;
    const std::optional<int64_t> channels = node.type.shape[1].value();
    return channels && *channels <= target_.longest_shared_axis()
               ? std::max(static_cast<double>(*channels), 1.0)
               : 1;
  }

  void pass_on(const Demand& demand, const Node& node, size_t which) {
    const ValueId value = node.inputs[which];
    const Node& input = graph_[value];
    // Views that were too intricate to merge would be as much so in a kernel.
    if (node.as<View>() && input.as<View>()) stored_[value] = true;
    if (node.as<Concat>() && is_costly_part(graph_, node, value, target_)) stored_[value] = true;
    const double reads = taps(node, which);
    const double spread =
        node.as<Concat>() ? 1 : reads * elements(node) / elements(input) / sharers(node, which);
    // A Pool's taps are a loop, and a norm or softmax walks its row up to three times.
    const double copies = node.role() == Role::Row ? 3 : node.as<Pool>() ? 1 : reads;
    add(demands_[value],
        {demand.kernel, demand.direct && node.as<Map>() && input.type.shape == node.type.shape,
         demand.repeats * (node.role() == Role::Row ? 1 : spread), demand.copies * copies});
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<int> uses_;
  std::vector<bool> is_free_;
  std::vector<bool> stored_;
  std::vector<std::vector<Demand>> demands_;
  std::vector<double> sizes_;  // By kernel, as is the next.
  std::vector<bool> has_row_;
};

}  // namespace

bool is_costly_part(const Graph& graph, const Node& concat, ValueId part, const Target& target) {
  // A thread takes the whole of a shorter axis, and so knows which part each element is in.
  constexpr double kShortestAxis = 64;
  constexpr double kFewestElements = 1 << 17;
  constexpr double kFewestTaps = 4;
  const Node& maker = graph[graph[part].as<View>() ? graph[part].inputs[0] : part];
  return target.evaluates_every_part() && maker.role() == Role::Sampling && !maker.as<Pool>() &&
         taps(maker, 0) >= kFewestTaps && elements(graph[part]) >= kFewestElements &&
         typical(concat.type.shape[concat.as<Concat>()->axis]) >= kShortestAxis;
}

std::vector<bool> fuse(const Graph& graph, std::vector<bool> stored, const Target& target) {
  return Fusion(graph, std::move(stored), target).run();
}

}  // namespace keel::core
