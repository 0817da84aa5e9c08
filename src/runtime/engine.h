#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "plan/allocator.h"
#include "plan/forecast.h"
#include "runtime/model.h"

namespace keel::core {

// One form of a model, optimised. Most models have only one.
struct Variant {
  Variant(const Graph& graph, Assumptions assumed, const Target& target,
          const Calibration* calibration);

  // The graph that has the model's inputs and outputs.
  const Graph& ports() const;
  // Throws `invalid_input` if the shapes do not fit.
  Bindings bind(const Feed& feed) const;
  // Of a variant of one stage.
  const Schedule& schedule() const { return *procedure.stages.front().schedule; }
  // Throws `out_of_memory` if the host has no room for the outputs, which no budget would help.
  int64_t output_bytes(const Bindings& bindings) const;
  // What the device has set aside for them: all or none.
  int64_t held_weight_bytes();

  Assumptions assumptions;
  Procedure procedure;
  std::mutex uploading;
  Allocator::Memory weights{nullptr, Allocator::Release{}};  // From the first run on.
  bool is_uploaded = false;  // A run that is cancelled can leave `weights` partly filled.
};

// A model optimised for one backend, and the budget that its sessions share. Any thread may call
// it.
class Engine {
 public:
  Engine(Model model, std::shared_ptr<Backend> backend, std::optional<int64_t> budget,
         std::shared_ptr<const Calibration> calibration = nullptr);

  const Model& model() const { return model_; }
  Backend& backend() const { return *backend_; }
  const Calibration* calibration() const { return calibration_.get(); }
  Allocator& allocator() { return allocator_; }

  // A feed must have passed the model's check.
  std::shared_ptr<Variant> variant_for(const Feed& feed);
  // Of a session that has the engine to itself. Allocates nothing on the device, and throws
  // `out_of_memory` if the run is sure not to fit.
  Forecast forecast(const Feed& feed);
  // Of a model of one stage: what its run takes of the budget, or else the least that it could.
  int64_t bytes_within_budget(const Feed& feed);
  // Refuses a staged variant if not even its first stage fits.
  Start admit(const Variant& variant, const Bindings& bindings) const;

  // Says whether the variant's weights are on the device, which they are unless it has no room.
  bool upload_weights(Variant& variant, Stream& stream);
  // Frees the variants that can be made again, once no session uses them.
  void drop_variants();

  struct Shortage {
    int64_t needed = 0;  // By the whole run, weights included.
    bool is_exact = true;
    OriginPtr peak;
    int64_t held = 0;               // The part of that which is allocated.
    std::optional<int64_t> enough;  // If `needed` is not exact, a budget that is sure to do.
  };
  [[noreturn]] void refuse(const Shortage& shortage) const;
  // The same for a staged run, with a budget that is enough if there is one.
  [[noreturn]] void refuse(Shortage shortage, const Variant& variant,
                           const Bindings& bindings) const;

 private:
  // The budget, or with none all that the engine could have of the device.
  int64_t limit(int64_t host_bytes) const;

  Model model_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<const Calibration> calibration_;
  Allocator allocator_;
  std::shared_ptr<Variant> plain_;  // With nothing assumed.
  std::mutex mutex_;
  std::list<std::shared_ptr<Variant>> specialised_;  // The last used first.
};

}  // namespace keel::core
