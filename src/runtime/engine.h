#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "plan/forecast.h"
#include "runtime/arena.h"
#include "runtime/weight_store.h"

namespace keel::core {

// A model optimised for one backend, with all that its runs share: variants and their plans,
// weights, and arenas. Any thread may call it.
class Engine final : Budget::Member {
 public:
  Engine(Model model, std::shared_ptr<Backend> backend, std::shared_ptr<Budget> budget,
         std::shared_ptr<const Calibration> calibration = nullptr);
  ~Engine();

  const Model& model() const { return model_; }
  Backend& backend() const { return *backend_; }
  const Calibration* calibration() const { return calibration_.get(); }
  Allocator& allocator() { return allocator_; }
  Budget& budget() const { return allocator_.budget(); }
  WeightStore& weights() { return weights_; }
  ArenaPool& arenas() { return arenas_; }

  // A feed must have passed the model's check.
  std::shared_ptr<Variant> variant_for(const Feed& feed);
  // What one run could have if nothing else held memory: the budget, or with none all that the
  // device would have free, once the host has `host_bytes` more in use.
  int64_t limit(int64_t host_bytes) const;
  // Of a run that has the budget to itself. Allocates nothing on the device, and throws
  // `out_of_memory` if the run is sure not to fit.
  Forecast forecast(const Feed& feed);
  // Of a model of one stage: what its run takes of the budget, or else the least that it could.
  int64_t bytes_within_budget(const Feed& feed);
  // Refuses a staged variant if not even its first stage fits.
  FirstStage admit(const Variant& variant, const Bindings& bindings) const;

  struct Shortage {
    int64_t needed = 0;  // By the whole run, weights included.
    OriginPtr peak;
    int64_t held = 0;  // The part of that which is allocated.
  };
  // Throws `out_of_memory`. For a staged variant, the need is only known to be at least that.
  [[noreturn]] void refuse(const Shortage& shortage, const Variant& variant,
                           const Bindings& bindings) const;

 private:
  void reclaim(Budget::Reclaim what) override;

  Model model_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<const Calibration> calibration_;
  Allocator allocator_;
  WeightStore weights_;
  std::shared_ptr<Variant> plain_;  // With nothing assumed.
  std::mutex mutex_;
  std::list<std::shared_ptr<Variant>> specialised_;  // The last used first.
  ArenaPool arenas_;
};

}  // namespace keel::core
