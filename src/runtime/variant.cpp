#include "runtime/variant.h"

#include <algorithm>

#include "base/byte_size.h"

namespace keel::core {

int64_t cache_cost(const RunPlan& plan) {
  int64_t steps = 0;
  for (const Sweep& sweep : plan.sweeps)
    for (const Tile& tile : sweep.tiles) steps += std::ssize(tile.plan.steps);
  return std::clamp(steps, kCachedSteps / 256, kCachedSteps / 8);
}

Extents output_shape(const Graph& graph, size_t output, const Bindings& bindings) {
  Extents shape = bindings(graph.type_of(graph.outputs[output]).shape);
  if (const auto rank = graph.output_ranks.find(output); rank != graph.output_ranks.end())
    shape.erase(shape.begin(), shape.end() - bindings(rank->second));
  return shape;
}

Variant::Variant(const Graph& graph, Assumptions assumed, const Target& target,
                 const Calibration* calibration)
    : assumptions(std::move(assumed)), staged(graph, target, calibration) {
  const HeldCounts held(ports());
  for (const Port& output : ports().outputs)
    has_counted_outputs = has_counted_outputs || held.are_in(ports().type_of(output).shape);
}

const Graph& Variant::ports() const {
  return staged.is_staged() ? staged.outline : staged.stages.front().graph();
}

Bindings Variant::bind(const Feed& feed) const {
  std::vector<Extents> shapes;
  for (const Port& input : ports().inputs)
    shapes.push_back(input.name == kRandomKey ? *fixed(ports().type_of(input).shape)
                                              : feed.at(input.name).shape);
  Bindings bindings = ports().bind(shapes);
  if (staged.is_staged()) {
    const Graph& first = staged.stages.front().graph();
    first.derive(bindings);
    first.requirements.check(bindings);
  }
  return bindings;
}

int64_t Variant::output_bytes(const Bindings& bindings) const {
  const Graph& graph = ports();
  const int64_t free = os::free_memory();
  int64_t bytes = 0;
  for (const Port& output : graph.outputs) {
    const auto& [op, inputs, type, origins] = graph[output.value];
    bytes += std::min(Buffer{type.dtype, product(type.shape), origins.front()}.bytes(bindings),
                      Dim::kMaxExtent);
    if (bytes > free)
      fail(Code::OutOfMemory, "{}: its result of shape {} does not fit the host's free {}",
           *origins.front(), bindings(type.shape), describe_bytes(free));
  }
  return bytes;
}

std::shared_ptr<const RunPlan> Variant::find_plan(const PlanKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto* found = plans_.find(key);
  return found ? *found : nullptr;
}

std::shared_ptr<const RunPlan> Variant::keep_plan(const PlanKey& key, RunPlan plan) {
  const auto kept = std::make_shared<const RunPlan>(std::move(plan));
  const std::scoped_lock lock(mutex_);
  return plans_.insert(key, kept, cache_cost(*kept));
}

void Variant::drop_plans() {
  const std::scoped_lock lock(mutex_);
  plans_.clear();
}

}  // namespace keel::core
