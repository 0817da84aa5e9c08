#include "plan/tiling/cost.h"

#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"

namespace keel::core::tiling {
namespace {

// A formula's operations are this much slower than those of a matrix kernel.
constexpr double kFormulaWeight = 12;

double operations_an_element(const Step& step, const Bindings& bindings) {
  if (step.node->role() != Role::Matrix) {
    double nodes = 1;
    if (step.nest.value) step.nest.for_each_node([&](const Expr&) { ++nodes; });
    return kFormulaWeight * nodes;
  }
  const Extents second = bindings(step.inputs[1].type.shape);
  if (const auto* conv = step.node->as<Conv>())
    return (conv->is_pooled ? 8 : 2) * volume(whole({second.begin() + 1, second.end()}));
  const auto depth = static_cast<double>(second[second.size() - 2]);
  return (step.node->as<Attention>() ? 4 : 2) * depth;
}

}  // namespace

Workload workload_of(const Step& step, const Bindings& bindings) {
  const auto bytes = [&](const Access& access) {
    return volume(access.window(bindings)) * static_cast<double>(size_of(access.type.dtype));
  };
  Workload work{.bytes = bytes(step.output)};
  if (step.node->role() == Role::Matrix)
    work.operations = volume(step.output.window(bindings)) * operations_an_element(step, bindings);
  for (const Access& input : step.inputs) work.bytes += bytes(input);
  return work;
}

Cost cost_of(const Step& step, const Bindings& bindings, const DeviceRates& rates) {
  const auto elements = [&](const Access& access) { return volume(access.window(bindings)); };
  const auto traffic = [&](const Access& access) {
    return elements(access) * static_cast<double>(size_of(access.type.dtype)) / rates.bytes;
  };
  const double operations = elements(step.output) * operations_an_element(step, bindings);
  Cost cost{operations / rates.operations + traffic(step.output), rates.launch_seconds};
  for (const Access& input : step.inputs) {
    const bool is_reread = input.is_weight && step.node->role() == Role::Matrix;
    (is_reread ? cost.launch_seconds : cost.seconds) += traffic(input);
    if (!is_reread) cost.missing_seconds += traffic(input);
  }
  cost.missing_seconds =
      (cost.missing_seconds + traffic(step.output)) * rates.bytes / rates.uncached_bytes;
  return cost;
}

}  // namespace keel::core::tiling
