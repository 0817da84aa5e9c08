#include "plan/capacity.h"

#include <algorithm>
#include <numeric>

#include "graph/primitives/source.h"

namespace keel::core {
namespace {

// Planning at capacity may raise the peak by 256 MiB or by a third, whichever is more.
constexpr double kAffordableBytes = 256 << 20;
constexpr double kAffordableShare = 1.0 / 3;

// In floating point, as the product may overflow int64.
double bytes_of(const Buffer& buffer, const Bindings& bindings) {
  return static_cast<double>(bindings.saturated(buffer.elements)) *
         static_cast<double>(size_of(buffer.dtype));
}

// The most bytes that are in use at once, of the buffers that `matters` picks.
double peak_bytes(const Schedule& schedule, const Bindings& bindings,
                  const std::function<bool(const Buffer&)>& matters) {
  const Program& program = schedule.program;
  const auto end = std::ssize(schedule.steps);
  std::vector<Interval> lives(program.buffers.size());
  for (int64_t time = end; time-- > 0;) lives[schedule.steps[time].output.buffer].begin = time;
  for (int64_t time = 0; time < end; ++time)
    for (const Access& input : schedule.steps[time].inputs)
      if (!input.is_weight) lives[input.buffer].end = time + 1;
  for (const auto* ports : {&program.graph.inputs, &program.graph.outputs})
    for (const Port& port : *ports) lives[program.buffer_of(port)].end = end;

  std::vector<double> in_use(end + 1);
  for (BufferId id = 0; id < lives.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (!matters(buffer) || lives[id].size() <= 0) continue;
    const double bytes = bytes_of(buffer, bindings);
    in_use[lives[id].begin] += bytes;
    in_use[lives[id].end] -= bytes;
  }
  std::partial_sum(in_use.begin(), in_use.end(), in_use.begin());
  return std::ranges::max(in_use);
}

}  // namespace

bool may_suit_capacity(const Graph& graph, const DeviceRates& rates) {
  double weights = 0;
  double largest = 0;
  for (const Node& node : graph.nodes) {
    const double bytes = volume(whole(fixed(node.type.shape).value_or(Extents{0}))) *
                         static_cast<double>(size_of(node.type.dtype));
    if (node.as<Constant>()) weights += bytes;
    if (node.role() == Role::Matrix) largest = std::max(largest, bytes);
  }
  return rates.cache_bytes == 0 || std::max(weights, largest) <= rates.cache_bytes;
}

bool suits_capacity(const Schedule& schedule, const Bindings& bindings, const DeviceRates& rates) {
  const HeldCounts& held = schedule.program.counts->held();
  // A value that is fused into others has no buffer, but its elements are still counted through.
  for (const Node& node : schedule.program.graph.nodes) {
    if (!held.are_in(node.type.shape)) continue;
    double elements = 1;
    for (const Dim& size : node.type.shape) {
      if (bindings.saturated(size) < 0) return false;
      elements *= static_cast<double>(bindings.saturated(size));
    }
    if (elements >= static_cast<double>(Dim::kMaxExtent)) return false;
  }
  const double all = peak_bytes(schedule, bindings, [](const Buffer&) { return true; });
  const double rest = peak_bytes(
      schedule, bindings, [&](const Buffer& buffer) { return !held.are_in(buffer.elements); });
  if (rates.cache_bytes > 0 && all > 2 * rates.cache_bytes) return false;
  return all - rest <= std::max(kAffordableBytes, kAffordableShare * rest);
}

}  // namespace keel::core
