#include "runtime/engine.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/checked.h"
#include "passes/count_holding.h"
#include "plan/capacity.h"
#include "plan/tiling/tiler.h"

namespace keel::core {
namespace {

constexpr size_t kMostVariants = 8;

}  // namespace

Engine::Engine(Model model, std::shared_ptr<Backend> backend, std::shared_ptr<Budget> budget,
               std::shared_ptr<const Calibration> calibration, uint64_t seed)
    : model_(std::move(model)),
      backend_(std::move(backend)),
      calibration_(std::move(calibration)),
      budget_(std::move(budget)),
      allocator_(*backend_, budget_),
      weights_(allocator_, backend_->is_discrete(), model_.file != nullptr),
      seed_(seed),
      may_hold_counts_(backend_->optimises()),
      arenas_(allocator_) {
  if (model_.graph) plain_ = make_variant(*model_.graph, {});
  if (!plain_ || !plain_->staged.holds_counts()) model_.graph.reset();
  allocator_.budget().join(*this, backend_->name());
}

Engine::~Engine() { budget().leave(*this); }

std::shared_ptr<Variant> Engine::make_variant(const Graph& graph, Assumptions assumptions) const {
  if (may_hold_counts_ && !graph.pauses.empty() && may_suit_capacity(graph, backend_->rates())) {
    try {
      if (Graph held = graph; hold_counts(held))
        return std::make_shared<Variant>(held, assumptions, *backend_, calibration_.get());
    } catch (const Error& error) {
      // Capacities can overflow, or be too complex, where the counts themselves are not.
      if (error.code() != Code::OutOfMemory && error.code() != Code::Unsupported) throw;
    }
  }
  return std::make_shared<Variant>(graph, std::move(assumptions), *backend_, calibration_.get());
}

std::shared_ptr<Variant> Engine::variant_for(const Feed& feed) {
  const std::scoped_lock lock(mutex_);
  if (!plain_ && model_.graph) {
    plain_ = make_variant(*model_.graph, {});
    model_.graph.reset();
  }
  if (plain_ && model_.satisfies(plain_->assumptions, feed)) return plain_;
  const auto found = std::ranges::find_if(specialised_, [&](const auto& variant) {
    return model_.satisfies(variant->assumptions, feed);
  });
  if (found != specialised_.end()) {
    specialised_.splice(specialised_.begin(), specialised_, found);
  } else {
    auto [graph, assumptions] = model_.specialise(feed);
    specialised_.push_front(make_variant(graph, std::move(assumptions)));
    if (specialised_.size() > kMostVariants) {
      specialised_.back()->is_evicted = true;
      specialised_.pop_back();
    }
  }
  return specialised_.front();
}

void Engine::check_capacity(const Schedule& stage, const Bindings& bindings) const {
  if (stage.program.counts && can_pause_ && !suits_capacity(stage, bindings, backend_->rates()))
    throw CountsDoNotFit();
}

void Engine::pause_at_counts() {
  {
    const std::scoped_lock lock(mutex_);
    if (!can_pause_) return;
    may_hold_counts_ = false;
    const auto evict = [](const std::shared_ptr<Variant>& variant) {
      return variant->staged.holds_counts() && (variant->is_evicted = true);
    };
    if (plain_ && evict(plain_)) plain_.reset();
    specialised_.remove_if(evict);
  }
  arenas_.free_idle();  // Their runners keep those variants' weights.
}

void Engine::commit_to_held_counts(const Variant& variant) {
  const auto is_from_input = [](const SymbolSource& source) {
    return !source.from_data && !source.formula;
  };
  const std::scoped_lock lock(mutex_);
  if (&variant != plain_.get() || !model_.graph || model_.file || variant.staged.is_staged() ||
      std::ranges::any_of(variant.ports().symbols, is_from_input))
    return;
  can_pause_ = false;
  model_.graph.reset();
}

int64_t Engine::limit(int64_t host_bytes) const {
  if (budget().limit()) return *budget().limit();
  return allocator_.room(host_bytes) + allocator_.usage().held_bytes;
}

int64_t Engine::bytes_within_budget(const Feed& feed) {
  const std::shared_ptr<Variant> variant = variant_for(feed);
  const int64_t weights = variant->staged.weight_bytes;
  return checked_add(weights, plan_within(variant->schedule(), variant->bind(feed), *backend_,
                                          Ports::Inside, limit(0) - weights)
                                  .arena_bytes);
}

Forecast Engine::forecast(const Feed& feed) {
  try {
    return forecast(*variant_for(feed), feed);
  } catch (const CountsDoNotFit&) {
    pause_at_counts();
    return forecast(*variant_for(feed), feed);
  }
}

Forecast Engine::forecast(const Variant& variant, const Feed& feed) {
  const StagedProgram& staged = variant.staged;
  const Bindings bindings = variant.bind(feed);
  if (staged.is_staged()) {
    Forecast bound = core::forecast(staged, admit(variant, bindings), *backend_, limit(0));
    if (const auto most = budget().limit(); most && bound.arena_bytes)
      bound.arena_bytes = std::min(*bound.arena_bytes, *most - staged.weight_bytes);
    return bound;
  }
  check_capacity(variant.schedule(), bindings);
  const int64_t room =
      limit(budget().limit() ? 0 : variant.output_bytes(bindings)) - staged.weight_bytes;
  const RunPlan plan = plan_within(variant.schedule(), bindings, *backend_, Ports::Inside, room);
  if (plan.arena_bytes > room)
    refuse({checked_add(staged.weight_bytes, plan.arena_bytes), plan.peak()}, variant, bindings);
  return core::forecast(staged, plan);
}

FirstStage Engine::admit(const Variant& variant, const Bindings& bindings) const {
  check_capacity(variant.schedule(), bindings);
  const int64_t most = limit(0);
  FirstStage start = plan_first_stage(variant.staged, bindings, *backend_, most);
  if (start.bytes > most) refuse({start.bytes, start.plan.peak()}, variant, bindings);
  return start;
}

void Engine::reclaim(Budget::Reclaim what) {
  arenas_.free_idle();
  if (what == Budget::Reclaim::IdleArenas) return;
  const std::scoped_lock lock(mutex_);
  if (plain_) plain_->drop_plans();
  for (const auto& variant : specialised_) variant->is_evicted = true;
  specialised_.clear();
}

void Engine::refuse(const Shortage& shortage, const Variant& variant,
                    const Bindings& bindings) const {
  if (can_pause_ && variant.staged.holds_counts()) throw CountsDoNotFit();
  const auto& [needed, peak, held] = shortage;
  const bool is_staged = variant.staged.is_staged();
  const std::optional<int64_t> most = budget().limit();
  std::string message = format("the run needs {}{} bytes ({}) on {}", is_staged ? "at least " : "",
                               needed, describe_bytes(needed), backend_->name());
  if (peak) message += format(", with the peak at {}", *peak);
  const int64_t others = budget().held_bytes() - held;
  if (!most || needed <= *most - others)
    fail(Code::OutOfMemory, "{}, and the device does not have that much free", message);
  message += format(", but the budget is {} bytes", *most);
  if (needed <= *most)
    message += format(", of which other weights and captured runs hold {}", others);
  if (const auto enough =
          is_staged ? enough_for(variant.staged, bindings, *backend_) : std::nullopt)
    message += format("; {} bytes are enough for any data", *enough);
  throw Error(Code::OutOfMemory, message);
}

}  // namespace keel::core
