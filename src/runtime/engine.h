#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "plan/allocator.h"
#include "plan/plan.h"
#include "runtime/model.h"

namespace keel::core {

// One form of a model, optimised. Most models have only one.
struct Variant {
  Variant(const Graph& graph, Assumptions assumed, const Target& target);

  Assumptions assumptions;
  Schedule schedule;
  std::mutex uploading;
  Allocator::Memory weights{nullptr, Allocator::Release{}};  // From the first run on.
};

// A plan, with what it points into.
struct Planned {
  std::shared_ptr<Variant> variant;
  Plan plan;

  int64_t peak_bytes() const;
};

// A model optimised for one backend, and the budget that its sessions share. Any thread may call
// it.
class Engine {
 public:
  Engine(Model model, std::unique_ptr<Backend> backend, std::optional<int64_t> budget);

  const Model& model() const { return model_; }
  Backend& backend() const { return *backend_; }
  Allocator& allocator() { return allocator_; }

  // The feed must have passed the model's check.
  std::shared_ptr<Variant> variant_for(const Feed& feed);
  // Allocates nothing on the device. Throws `out_of_memory` if the run would exceed the budget.
  Planned plan(const Feed& feed);
  // Says whether the variant's weights are on the device, which they are unless it has no room.
  bool upload_weights(Variant& variant, Stream& stream);
  // Frees the variants that can be made again, once no session uses them.
  void drop_variants();
  [[noreturn]] void refuse(const Planned& planned) const;

 private:
  Model model_;
  std::unique_ptr<Backend> backend_;
  Allocator allocator_;
  std::shared_ptr<Variant> plain_;  // With nothing assumed.
  std::mutex mutex_;
  std::list<std::shared_ptr<Variant>> specialised_;  // The last used first.
};

}  // namespace keel::core
