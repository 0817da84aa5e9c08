#include "runtime/engine.h"

#include <algorithm>
#include <set>

#include "base/byte_size.h"
#include "base/checked.h"
#include "plan/block_pool.h"

namespace keel::core {
namespace {

constexpr size_t kMostVariants = 8;

}  // namespace

Variant::Variant(const Graph& graph, Assumptions assumed, const Target& target)
    : assumptions(std::move(assumed)), procedure(graph, target) {}

const Graph& Variant::ports() const {
  return procedure.is_staged() ? procedure.outline : procedure.stages.front().graph();
}

Bindings Variant::bind(const Feed& feed) const {
  std::vector<Extents> shapes;
  for (const Port& input : ports().inputs) shapes.push_back(feed.at(input.name).shape);
  Bindings bindings = ports().bind(shapes);
  if (procedure.is_staged()) procedure.stages.front().graph().requirements.check(bindings);
  return bindings;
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

Forecast Engine::forecast(const Feed& feed) {
  const std::shared_ptr<Variant> variant = variant_for(feed);
  const Procedure& procedure = variant->procedure;
  if (!procedure.is_staged()) return core::forecast(procedure, plan(*variant, feed));
  const Bindings bindings = variant->bind(feed);
  admit(*variant, bindings);
  return core::forecast(procedure, bindings, *backend_);
}

void Engine::admit(const Variant& variant, const Bindings& bindings) const {
  if (!allocator_.budget()) return;
  const Procedure& procedure = variant.procedure;
  const Schedule& schedule = *procedure.stages.front().schedule;
  const Plan first = make_plan(schedule, bindings, *backend_, Ports::Outside);
  int64_t needed = checked_add(procedure.weight_bytes, first.arena_bytes);
  // Every input is uploaded first, whichever stage reads it.
  for (const Port& input : procedure.outline.inputs) {
    const TensorType& type = procedure.outline.type_of(input);
    const int64_t bytes = checked_mul(element_count(bindings(type.shape)), size_of(type.dtype));
    needed = checked_add(needed, BlockPool::rounded(bytes));
  }
  std::set<BufferId> written;
  for (const Port& output : schedule.program.graph.outputs)
    written.insert(schedule.access(output.value).buffer);
  for (const Port& input : schedule.program.graph.inputs)
    written.erase(schedule.access(input.value).buffer);
  for (const BufferId id : written)
    needed = checked_add(needed, BlockPool::rounded(first.buffers[id].bytes));
  if (needed > *allocator_.budget())
    refuse({needed, false, first.peak, 0,
            core::forecast(procedure, bindings, *backend_).peak_bytes()});
}

Plan Engine::plan(const Variant& variant, const Feed& feed) {
  Plan plan = make_plan(*variant.procedure.stages.front().schedule, variant.bind(feed), *backend_);
  const int64_t needed = checked_add(variant.procedure.weight_bytes, plan.arena_bytes);
  if (allocator_.budget() && needed > *allocator_.budget()) refuse({needed, true, plan.peak});
  return plan;
}

bool Engine::upload_weights(Variant& variant, Stream& stream) {
  const std::scoped_lock lock(variant.uploading);
  if (variant.weights || variant.procedure.weight_bytes == 0) return true;
  Allocator::Memory memory = allocator_.allocate(variant.procedure.weight_bytes);
  if (!memory) return false;
  for (const Stage& stage : variant.procedure.stages)
    for (const Weight& weight : stage.schedule->weights)
      stream.upload(memory.get() + stage.weights_offset + weight.offset, weight.packed().data(),
                    weight.bytes);
  for (const Stage& stage : variant.procedure.stages)
    for (Weight& weight : stage.schedule->weights) weight.source = {};
  variant.weights = std::move(memory);
  return true;
}

void Engine::drop_variants() {
  const std::scoped_lock lock(mutex_);
  specialised_.clear();
}

void Engine::refuse(const Shortage& shortage) const {
  const int64_t needed = shortage.needed;
  const std::optional<int64_t> budget = allocator_.budget();
  std::string message =
      format("the run needs {}{} bytes ({}) on {}", shortage.is_exact ? "" : "at least ", needed,
             describe_bytes(needed), backend_->name());
  if (shortage.peak) message += format(", with the peak at {}", *shortage.peak);
  const int64_t others = allocator_.usage().held_bytes - shortage.held;
  if (!budget || needed <= *budget - others)
    fail(Code::OutOfMemory, "{}, and the device does not have that much free", message);
  message += format(", but the budget is {} bytes", *budget);
  if (needed <= *budget) message += format(" and the engine holds {} for other runs", others);
  if (shortage.enough) message += format("; {} bytes are enough for any data", *shortage.enough);
  throw Error(Code::OutOfMemory, message);
}

}  // namespace keel::core
