#include <algorithm>

#include "base/checked.h"
#include "plan/tiling/tiler.h"
#include "runtime/executor.h"

namespace keel::core {
namespace {

constexpr size_t kMostReady = 8;
// Another session may take the room between planning and allocating.
constexpr int kMostAttempts = 3;

class WholeExecutor final : public Executor {
 public:
  WholeExecutor(Engine& engine, Courier& courier) : engine_(engine), courier_(courier) {}

  std::vector<Tensor> run(const std::shared_ptr<Variant>& variant, const Feed& feed,
                          const Delivery& delivery) override {
    PlanRunner& runner = select(variant, feed);
    const Graph& graph = variant->ports();
    std::vector<Tensor> inputs;
    last_inputs_.clear();
    for (const Port& input : graph.inputs)
      last_inputs_.emplace_back(inputs.emplace_back(*feed.at(input.name).tensor));
    std::vector<Tensor> outputs;
    for (const Port& output : graph.outputs) {
      const TensorType& type = graph.type_of(output);
      outputs.push_back(delivery.tensor_for(
          outputs.size(), type.dtype, runner.plan().bindings(type.shape), &engine_.backend()));
    }
    runner.use({variant->weights.get(), arena_.get()});
    runner.run(inputs, outputs);
    return outputs;
  }

  double time() override { return repeat(nullptr); }

  std::vector<Profile> profile() override {
    std::vector<Profile> stages(1);
    repeat(stages.data());
    return stages;
  }

 private:
  struct Ready {
    std::shared_ptr<Variant> variant;
    std::vector<Extents> input_shapes;
    PlanRunner runner;
  };

  double repeat(Profile* profile) {
    PlanRunner& runner = ready_.front().runner;
    std::vector<Tensor> inputs;
    for (size_t i = 0; runner.plan().is_tiled() && i < last_inputs_.size(); ++i) {
      std::optional<Tensor> input = last_inputs_[i].lock();
      if (!input)
        fail(Code::InvalidInput, "repeating a tiled run reads its inputs again, but one is gone");
      inputs.push_back(*std::move(input));
    }
    return runner.run(inputs, {}, profile);
  }

  // Puts the feed's run first in `ready_`.
  PlanRunner& select(const std::shared_ptr<Variant>& variant, const Feed& feed) {
    std::vector<Extents> shapes;
    for (const auto& [name, fed] : feed) shapes.push_back(fed.shape);
    const auto found = std::ranges::find_if(ready_, [&](const Ready& ready) {
      return ready.variant == variant && ready.input_shapes == shapes;
    });
    if (found != ready_.end()) {
      ready_.splice(ready_.begin(), ready_, found);
      return ready_.front().runner;
    }
    RunPlan plan = settle(*variant, variant->bind(feed));
    if (ready_.size() == kMostReady) ready_.pop_back();
    ready_.push_front(
        {variant, std::move(shapes), {variant->schedule(), std::move(plan), courier_}});
    return ready_.front().runner;
  }

  int64_t arena_bytes() const { return arena_ ? arena_.get_deleter().bytes : 0; }

  void vacate() {
    ready_.clear();
    arena_.reset();
  }

  // Plans the run, and sees that the arena and the weights are there for it.
  RunPlan settle(Variant& variant, const Bindings& bindings) {
    const Backend& backend = engine_.backend();
    const int64_t weights = variant.procedure.weight_bytes;
    const auto room = [&] {
      // In this order, weights that another session uploads meanwhile are not counted twice.
      const int64_t free = engine_.allocator().room(variant.output_bytes(bindings));
      return free + arena_bytes() - (weights - variant.held_weight_bytes());
    };
    for (int attempt = 1;; ++attempt) {
      RunPlan plan = plan_whole(variant.schedule(), bindings, backend, Ports::Inside);
      const bool is_settled = plan.arena_bytes <= arena_bytes() &&
                              variant.held_weight_bytes() == weights &&
                              engine_.upload_weights(variant, courier_.stream());
      if (is_settled)
        return plan_tiled(variant.schedule(), std::move(plan), backend, Ports::Inside,
                          arena_bytes());
      int64_t most = room();
      if (plan.arena_bytes > most && drop_other_variants(variant)) most = room();
      plan = plan_tiled(variant.schedule(), std::move(plan), backend, Ports::Inside, most);
      if (plan.arena_bytes <= most && allocate(variant, plan.arena_bytes)) return plan;
      vacate();
      if (plan.arena_bytes > most || attempt == kMostAttempts)
        engine_.refuse({checked_add(weights, plan.arena_bytes), true, plan.peak(),
                        variant.held_weight_bytes()});
    }
  }

  // Says whether the engine then holds less.
  bool drop_other_variants(const Variant& variant) {
    const int64_t held = engine_.allocator().usage().held_bytes;
    std::erase_if(ready_, [&](const Ready& ready) { return ready.variant.get() != &variant; });
    engine_.drop_variants();
    return engine_.allocator().usage().held_bytes < held;
  }

  bool allocate(Variant& variant, int64_t bytes) {
    if (bytes <= arena_bytes() && engine_.upload_weights(variant, courier_.stream())) return true;
    vacate();
    arena_ = engine_.allocator().allocate(bytes);
    return arena_ && engine_.upload_weights(variant, courier_.stream());
  }

  Engine& engine_;
  Courier& courier_;
  Allocator::Memory arena_{nullptr, Allocator::Release{}};
  std::list<Ready> ready_;  // The last used first.
  std::vector<WeakTensor> last_inputs_;
};

}  // namespace

std::unique_ptr<Executor> make_whole_executor(Engine& engine, Courier& courier) {
  return std::make_unique<WholeExecutor>(engine, courier);
}

}  // namespace keel::core
