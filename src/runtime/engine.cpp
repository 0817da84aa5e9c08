#include "runtime/engine.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/checked.h"

namespace keel::core {
namespace {

constexpr size_t kMostVariants = 8;

}  // namespace

Variant::Variant(const Graph& graph, Assumptions assumed, const Target& target)
    : assumptions(std::move(assumed)), schedule(optimise(graph, target), target) {}

int64_t Planned::peak_bytes() const {
  return checked_add(variant->schedule.weight_bytes, plan.arena_bytes);
}

Engine::Engine(Model model, std::unique_ptr<Backend> backend, std::optional<int64_t> budget)
    : model_(std::move(model)), backend_(std::move(backend)), allocator_(*backend_, budget) {
  if (model_.graph) plain_ = std::make_shared<Variant>(*model_.graph, Assumptions(), *backend_);
  model_.graph.reset();
}

std::shared_ptr<Variant> Engine::variant_for(const Feed& feed) {
  if (plain_ && model_.holds(plain_->assumptions, feed)) return plain_;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      specialised_, [&](const auto& variant) { return model_.holds(variant->assumptions, feed); });
  if (found != specialised_.end()) {
    specialised_.splice(specialised_.begin(), specialised_, found);
  } else {
    auto [graph, assumptions] = model_.specialise(feed);
    specialised_.push_front(std::make_shared<Variant>(graph, std::move(assumptions), *backend_));
    if (specialised_.size() > kMostVariants) specialised_.pop_back();
  }
  return specialised_.front();
}

Planned Engine::plan(const Feed& feed) {
  Planned planned{variant_for(feed), {}};
  const Schedule& schedule = planned.variant->schedule;
  std::vector<Extents> shapes;
  for (const Port& input : schedule.program.graph.inputs)
    shapes.push_back(feed.at(input.name).shape);
  planned.plan = make_plan(schedule, schedule.program.graph.bind(shapes), *backend_);
  if (allocator_.budget() && planned.peak_bytes() > *allocator_.budget()) refuse(planned);
  return planned;
}

bool Engine::upload_weights(Variant& variant, Stream& stream) {
  const std::scoped_lock lock(variant.uploading);
  if (variant.weights || variant.schedule.weight_bytes == 0) return true;
  Allocator::Memory memory = allocator_.allocate(variant.schedule.weight_bytes);
  if (!memory) return false;
  for (const Weight& weight : variant.schedule.weights)
    stream.upload(memory.get() + weight.offset, weight.packed().data(), weight.bytes);
  for (Weight& weight : variant.schedule.weights) weight.source = {};
  variant.weights = std::move(memory);
  return true;
}

void Engine::drop_variants() {
  const std::scoped_lock lock(mutex_);
  specialised_.clear();
}

void Engine::refuse(const Planned& planned) const {
  const int64_t needed = planned.peak_bytes();
  const std::optional<int64_t> budget = allocator_.budget();
  std::string message =
      format("the run needs {} bytes ({}) on {}", needed, describe_bytes(needed), backend_->name());
  if (planned.plan.peak) message += format(", with the peak at {}", *planned.plan.peak);
  const int64_t own = planned.variant->weights ? planned.variant->schedule.weight_bytes : 0;
  const int64_t others = allocator_.usage().held_bytes - own;
  if (!budget || needed <= *budget - others)
    fail(Code::OutOfMemory, "{}, and the device does not have that much free", message);
  message += format(", but the budget is {} bytes", *budget);
  if (needed <= *budget) message += format(" and the engine holds {} for other runs", others);
  throw Error(Code::OutOfMemory, message);
}

}  // namespace keel::core
