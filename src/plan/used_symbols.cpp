#include "plan/used_symbols.h"

#include <numeric>

namespace keel::core {
namespace {

struct Collector {
  void add(const Dim& x) { ids.merge(symbols_in(x)); }
  void add(const std::vector<Dim>& all) {
    for (const Dim& x : all) add(x);
  }
  void add(const Access& access) {
    for (const auto* sizes : {&access.origin, &access.extent, &access.strides}) add(*sizes);
    add(access.offset);
  }
  void add(const LoopNest& nest) {
    add(nest.kept);
    add(nest.row);
    add(nest.address);
    nest.for_each_node([&](const Expr& x) {
      add(x->dim);
      add(x->variables);
    });
  }

  std::set<int> ids;
};

}  // namespace

std::set<int> symbols_used_by(const Step& step) {
  Collector collector;
  for (const Access& input : step.inputs) collector.add(input);
  collector.add(step.output);
  if (step.nest.value) collector.add(step.nest);
  return std::move(collector.ids);
}

std::vector<int> symbols_used_by(const Schedule& schedule, const Target& target) {
  const Program& program = schedule.program;
  // A primitive's attributes can have symbols too, and only a loop nest shows those.
  if (!target.optimises()) {
    std::vector<int> all(program.graph.symbols.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  Collector collector;
  for (const Node& node : program.graph.nodes) collector.add(node.type.shape);
  for (const Buffer& buffer : program.buffers) collector.add(buffer.elements);
  for (const Step& step : schedule.steps) collector.ids.merge(symbols_used_by(step));
  if (program.counts)
    for (const CountTable::Record& record : program.counts->records())
      for (const Requirement& requirement : record.requirements.pending())
        collector.add(requirement.nonnegative);
  return {collector.ids.begin(), collector.ids.end()};
}

}  // namespace keel::core
