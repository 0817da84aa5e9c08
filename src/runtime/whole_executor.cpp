#include <algorithm>

#include "runtime/executor.h"

namespace keel::core {
namespace {

constexpr size_t kMostReady = 8;

class WholeExecutor final : public Executor {
 public:
  WholeExecutor(Engine& engine, Stream& stream) : engine_(engine), stream_(stream) {}

  std::vector<Tensor> run(const std::shared_ptr<Variant>& variant, const Feed& feed) override {
    Ready& ready = select(variant, feed);
    const Schedule& schedule = *variant->procedure.stages.front().schedule;
    const Graph& graph = variant->ports();
    const auto memory_of = [&](const Port& port) {
      return arena_.get() +
             ready.plan.buffers[*schedule.program.placements[port.value].buffer].offset;
    };

    for (const Port& input : graph.inputs) {
      const Tensor& tensor = *feed.at(input.name).tensor;
      stream_.upload(memory_of(input), tensor.data(), tensor.bytes());
    }
    if (!ready.runner)
      ready.runner =
          stream_.prepare(ready.plan.launches(schedule, variant->weights.get(), arena_.get()),
                          arena_.get() + Plan::kReserved.offset);
    ready.runner->run();

    std::vector<Tensor> outputs;
    for (const Port& output : graph.outputs) {
      const TensorType& type = graph.type_of(output);
      const Tensor& tensor = outputs.emplace_back(type.dtype, ready.plan.bindings(type.shape));
      stream_.download(tensor.data(), memory_of(output), tensor.bytes());
    }
    return outputs;
  }

  double time() override { return ready_.front().runner->run(); }

  std::vector<ProfileEntry> profile() override {
    return profile_of(*ready_.front().runner, ready_.front().plan);
  }

 private:
  struct Ready {
    std::shared_ptr<Variant> variant;
    std::vector<Extents> input_shapes;
    Plan plan;
    std::unique_ptr<Runner> runner;
  };

  // Puts the feed's run first in `ready_`.
  Ready& select(const std::shared_ptr<Variant>& variant, const Feed& feed) {
    std::vector<Extents> shapes;
    for (const auto& [name, fed] : feed) shapes.push_back(fed.shape);
    const auto found = std::ranges::find_if(ready_, [&](const Ready& ready) {
      return ready.variant == variant && ready.input_shapes == shapes;
    });
    if (found != ready_.end()) {
      ready_.splice(ready_.begin(), ready_, found);
      return ready_.front();
    }
    Plan plan = engine_.plan(*variant, feed);
    make_room(*variant, plan);
    if (ready_.size() == kMostReady) ready_.pop_back();
    return ready_.emplace_front(Ready{variant, std::move(shapes), std::move(plan), nullptr});
  }

  void make_room(Variant& variant, const Plan& plan) {
    const auto vacate = [&] {
      ready_.clear();
      arena_.reset();
    };
    const auto settle = [&] {
      if (!arena_) arena_ = engine_.allocator().allocate(plan.arena_bytes);
      return arena_ && engine_.upload_weights(variant, stream_);
    };
    if (arena_ && arena_.get_deleter().bytes < plan.arena_bytes) vacate();
    if (settle()) return;
    vacate();
    engine_.drop_variants();
    if (settle()) return;
    vacate();
    const int64_t weights = variant.procedure.weight_bytes;
    const std::scoped_lock lock(variant.uploading);
    engine_.refuse({weights + plan.arena_bytes, true, plan.peak, variant.weights ? weights : 0});
  }

  Engine& engine_;
  Stream& stream_;
  Allocator::Memory arena_{nullptr, Allocator::Release{}};
  std::list<Ready> ready_;  // The last used first.
};

}  // namespace

std::unique_ptr<Executor> make_whole_executor(Engine& engine, Stream& stream) {
  return std::make_unique<WholeExecutor>(engine, stream);
}

std::vector<ProfileEntry> profile_of(Runner& runner, const Plan& plan) {
  std::vector<ProfileEntry> entries;
  for (KernelTime& time : runner.profile())
    entries.push_back({std::move(time), plan.tasks[entries.size()].step->origins});
  return entries;
}

}  // namespace keel::core
