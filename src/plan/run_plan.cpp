#include "plan/run_plan.h"

#include <algorithm>

namespace keel::core {

const Tile& Sweep::fullest() const {
  return *std::ranges::max_element(tiles, {},
                                   [](const Tile& tile) { return tile.plan.arena_bytes; });
}

OriginPtr RunPlan::peak() const {
  const auto bytes = [](const Sweep& sweep) { return sweep.fullest().plan.arena_bytes; };
  return std::ranges::max_element(sweeps, {}, bytes)->fullest().plan.peak;
}

std::vector<Copy> port_copy(const Schedule& schedule, const Bindings& bindings, Copy::Array array,
                            size_t port) {
  const Graph& graph = schedule.program.graph;
  const Access access =
      schedule.access((array == Copy::Array::Input ? graph.inputs : graph.outputs)[port].value);
  const int64_t bytes = element_count(bindings(access.extent)) * size_of(access.type.dtype);
  if (bytes == 0) return {};
  return {{array, port, access.buffer, bytes}};
}

RunPlan plan_whole(const Schedule& schedule, const Bindings& bindings, const Backend& backend,
                   Ports ports) {
  RunPlan run{.bindings = bindings};
  Tile& tile = run.sweeps.emplace_back().tiles.emplace_back();
  tile.plan = make_plan(schedule, bindings, backend, ports);
  run.arena_bytes = run.untiled_bytes = tile.plan.arena_bytes;
  const auto copy_all = [&](Copy::Array array, size_t count, std::vector<Copy>& copies) {
    for (size_t port = 0; ports == Ports::Inside && port < count; ++port)
      std::ranges::copy(port_copy(schedule, bindings, array, port), std::back_inserter(copies));
  };
  copy_all(Copy::Array::Input, tile.plan.inputs.size(), tile.loads);
  copy_all(Copy::Array::Output, schedule.program.graph.outputs.size(), tile.stores);
  verify(run, schedule);
  return run;
}

}  // namespace keel::core
