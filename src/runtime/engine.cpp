#include "runtime/engine.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/checked.h"
#include "plan/tiling/tiler.h"

namespace keel::core {
namespace {

constexpr size_t kMostVariants = 8;

}  // namespace

Variant::Variant(const Graph& graph, Assumptions assumed, const Target& target,
                 const Calibration* calibration)
    : assumptions(std::move(assumed)), procedure(graph, target, calibration) {}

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

int64_t Variant::held_weight_bytes() {
  const std::scoped_lock lock(uploading);
  return weights ? procedure.weight_bytes : 0;
}

Engine::Engine(Model model, std::shared_ptr<Backend> backend, std::optional<int64_t> budget,
               std::shared_ptr<const Calibration> calibration)
    : model_(std::move(model)),
      backend_(std::move(backend)),
      calibration_(std::move(calibration)),
      allocator_(*backend_, budget) {
  if (model_.graph)
    plain_ = std::make_shared<Variant>(*model_.graph, Assumptions(), *backend_, calibration_.get());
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
    specialised_.push_front(
        std::make_shared<Variant>(graph, std::move(assumptions), *backend_, calibration_.get()));
    if (specialised_.size() > kMostVariants) specialised_.pop_back();
  }
  return specialised_.front();
}

int64_t Engine::limit(int64_t host_bytes) const {
  if (allocator_.budget()) return *allocator_.budget();
  return allocator_.room(host_bytes) + allocator_.usage().held_bytes;
}

int64_t Engine::bytes_within_budget(const Feed& feed) {
  const std::shared_ptr<Variant> variant = variant_for(feed);
  const int64_t weights = variant->procedure.weight_bytes;
  return checked_add(weights, plan_within(variant->schedule(), variant->bind(feed), *backend_,
                                          Ports::Inside, limit(0) - weights)
                                  .arena_bytes);
}

Forecast Engine::forecast(const Feed& feed) {
  const std::shared_ptr<Variant> held = variant_for(feed);
  const Variant& variant = *held;
  const Procedure& procedure = variant.procedure;
  const Bindings bindings = variant.bind(feed);
  if (procedure.is_staged()) {
    Forecast bound = core::forecast(procedure, admit(variant, bindings), *backend_, limit(0));
    if (const auto budget = allocator_.budget(); budget && bound.arena_bytes)
      bound.arena_bytes = std::min(*bound.arena_bytes, *budget - procedure.weight_bytes);
    return bound;
  }
  const int64_t room =
      limit(allocator_.budget() ? 0 : variant.output_bytes(bindings)) - procedure.weight_bytes;
  const RunPlan plan = plan_within(variant.schedule(), bindings, *backend_, Ports::Inside, room);
  if (plan.arena_bytes > room)
    refuse({checked_add(procedure.weight_bytes, plan.arena_bytes), true, plan.peak()});
  return core::forecast(procedure, plan);
}

Start Engine::admit(const Variant& variant, const Bindings& bindings) const {
  const int64_t most = limit(0);
  Start start = plan_start(variant.procedure, bindings, *backend_, most);
  if (start.bytes > most) refuse({start.bytes, false, start.plan.peak()}, variant, bindings);
  return start;
}

bool Engine::upload_weights(Variant& variant, Stream& stream) {
  const std::scoped_lock lock(variant.uploading);
  if (variant.is_uploaded || variant.procedure.weight_bytes == 0) return true;
  if (!variant.weights) variant.weights = allocator_.allocate(variant.procedure.weight_bytes);
  if (!variant.weights) return false;
  // Each source goes at once, so that the host never holds all weights twice. After a
  // cancellation, the next call goes on with those that are left.
  for (const Stage& stage : variant.procedure.stages)
    for (Weight& weight : stage.schedule->weights) {
      if (!weight.source.data()) continue;
      std::byte* const to = variant.weights.get() + stage.weights_offset + weight.offset;
      if (backend_->is_discrete())
        stream.upload(to, weight.packed().data(), weight.bytes);
      else
        weight.pack(to);
      weight.source = {};
    }
  variant.is_uploaded = true;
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

void Engine::refuse(Shortage shortage, const Variant& variant, const Bindings& bindings) const {
  shortage.enough = enough_for(variant.procedure, bindings, *backend_);
  refuse(shortage);
}

}  // namespace keel::core
