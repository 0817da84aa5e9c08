#include "passes/count_table.h"

#include <algorithm>
#include <utility>

#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/count.h"

namespace keel::core {
namespace {

// The sizes that a hand-written kernel for the node may want to know.
Shape sizes_for_kernel(const Graph& graph, const Node& node, const HeldCounts& held) {
  Shape sizes;
  if (node.role() == Role::Matrix) {
    sizes.push_back(live_rows(node, held).value_or(0));
    if (const auto* attention = node.as<Attention>())
      sizes.push_back(attention->live_keys.value_or(0));
  } else if (node.role() == Role::Opaque) {
    sizes = node.type.shape;
    for (const ValueId input : node.inputs)
      std::ranges::copy(graph[input].type.shape, std::back_inserter(sizes));
  }
  return sizes;
}

}  // namespace

CountTable::CountTable(Graph& graph, const Target& target) : held_(graph) {
  std::map<int, Count> counts;
  for (const Node& node : graph.nodes) {
    if (const auto* count = node.as<Count>()) counts.emplace(count->symbol, *count);
    if (!target.launches_at_capacity()) continue;
    for (const Dim& size : sizes_for_kernel(graph, node, held_)) {
      if (!held_.are_in(size)) continue;
      Shape& sizes = counts.at(*held_.in(size).rbegin()).sizes;
      if (std::ranges::count(sizes, size) == 0) sizes.push_back(size);
    }
  }

  const Requirements all = std::exchange(graph.requirements, {});
  for (const Requirement& requirement : all.pending()) {
    std::set<int> ids = held_.in(requirement.nonnegative);
    // It waits for the counts that its message quotes, which also come before its node.
    for (const Quoted& quoted : requirement.complaint.quoted)
      for (size_t i = 0; !ids.empty() && i < quoted.sizes.size(); ++i)
        ids.merge(held_.in(quoted.sizes[i]));
    (ids.empty() ? graph.requirements : counts.at(*ids.rbegin()).requirements).add(requirement);
  }

  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    Node& node = graph.nodes[value];
    if (!node.as<Count>()) continue;
    Count& count = counts.at(node.as<Count>()->symbol);
    records_.push_back({value, count.symbol, entries_.size(), count.requirements});
    entries_.emplace_back(0);
    entries_.insert(entries_.end(), count.sizes.begin(), count.sizes.end());
    count.capacity = held_.capacity(count.sizes.front());
    // A host that makes each kernel when its counts are known checks them then.
    if (!target.launches_at_capacity()) count.requirements = {};
    node.type.shape = {Count::kFirstSize + std::ssize(count.sizes)};
    node.op = std::make_shared<Count>(std::move(count));
  }
}

size_t CountTable::entry_of(const Dim& size) const {
  const auto found = std::ranges::find(entries_, size);
  ensure(found != entries_.end(), "the table has each size that a kernel reads");
  return found - entries_.begin();
}

size_t CountTable::entry_of(int symbol) const { return entry_of(Dim::symbol(symbol, "")); }

void CountTable::read(const Record& record, const int64_t* table, Bindings& bindings) const {
  const int64_t status = table[record.status];
  bindings.symbols[record.symbol] =
      status > 0 ? status - 1 : table[record.status + Count::kFirstSize];
  record.requirements.check(bindings);
}

std::optional<Dim> live_rows(const Node& node, const HeldCounts& held) {
  const Shape& shape = node.type.shape;
  const Dim& rows = node.as<Conv>() ? shape.front() : shape[shape.size() - 2];
  return held.are_in(rows) ? std::optional(rows) : std::nullopt;
}

}  // namespace keel::core
