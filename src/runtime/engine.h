#pragma once

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "plan/forecast.h"
#include "runtime/arena.h"
#include "runtime/weight_store.h"

namespace keel::core {

// Thrown where held counts turn out to take too much memory. Whoever catches it calls
// `Engine::pause_at_counts`, and tries again.
struct CountsDoNotFit {};

using RandomKey = std::array<uint64_t, 2>;

// A model optimised for one backend, with all that its runs share: variants and their plans,
// weights, and arenas. Any thread may call it.
class Engine final : Budget::Member {
 public:
  Engine(Model model, std::shared_ptr<Backend> backend, std::shared_ptr<Budget> budget,
         std::shared_ptr<const Calibration> calibration = nullptr, uint64_t seed = 0);
  ~Engine();

  const Model& model() const { return model_; }
  Backend& backend() const { return *backend_; }
  const Calibration* calibration() const { return calibration_.get(); }
  Allocator& allocator() { return allocator_; }
  Budget& budget() const { return *budget_; }
  WeightStore& weights() { return weights_; }
  ArenaPool& arenas() { return arenas_; }

  // What a new run feeds as `kRandomKey`.
  RandomKey next_random_key() { return {seed_, runs_++}; }

  // An engine for another model, on the same backend and budget.
  std::shared_ptr<Engine> sibling(Model model) const {
    return std::make_shared<Engine>(std::move(model), backend_, budget_);
  }

  // A feed must have passed the model's check.
  std::shared_ptr<Variant> variant_for(const Feed& feed);
  // The most that one run could use: the budget, or without one the device's free memory plus what
  // this engine holds. On the CPU, `host_bytes` is subtracted from that.
  int64_t limit(int64_t host_bytes) const;
  // Of a run that has the budget to itself. Allocates nothing on the device, and throws
  // `out_of_memory` if the run is sure not to fit.
  Forecast forecast(const Feed& feed);
  // Of a model of one stage: what its run takes of the budget, or else the least that it could.
  int64_t bytes_within_budget(const Feed& feed);
  // Refuses a staged variant if not even its first stage fits.
  FirstStage admit(const Variant& variant, const Bindings& bindings) const;

  // Throws CountsDoNotFit if the stage holds counts, and at these sizes should pause instead.
  void check_capacity(const Schedule& stage, const Bindings& bindings) const;
  // From now on, every run pauses to read each count, and plans the rest for its real size.
  void pause_at_counts();
  // Once a model of fixed sizes has fitted at capacity it never falls back to pauses, so the host's
  // copy of its graph and weights is freed.
  void commit_to_held_counts(const Variant& variant);

  struct Shortage {
    int64_t needed = 0;  // By the whole run, weights included.
    OriginPtr peak;
    int64_t held = 0;  // The part of that which is allocated.
  };
  // Throws `out_of_memory`, or CountsDoNotFit if pausing at counts may need less. For a staged
  // variant, `needed` is a lower bound.
  [[noreturn]] void refuse(const Shortage& shortage, const Variant& variant,
                           const Bindings& bindings) const;

 private:
  void reclaim(Budget::Reclaim what) override;
  std::shared_ptr<Variant> make_variant(const Graph& graph, Assumptions assumptions) const;
  Forecast forecast(const Variant& variant, const Feed& feed);

  Model model_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<const Calibration> calibration_;
  std::shared_ptr<Budget> budget_;
  Allocator allocator_;
  WeightStore weights_;
  uint64_t seed_;
  std::atomic<uint64_t> runs_ = 0;
  std::atomic<bool> may_hold_counts_;
  std::atomic<bool> can_pause_ = true;  // Falling back to pauses needs the model's graph.
  std::mutex mutex_;                    // For the variants, and for the model's graph.
  std::shared_ptr<Variant> plain_;      // With nothing assumed.
  std::list<std::shared_ptr<Variant>> specialised_;  // The last used first.
  ArenaPool arenas_;
};

}  // namespace keel::core
