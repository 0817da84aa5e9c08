// One attempt at a run, in a leased arena. The run goes through the variant's stages, of which most
// models have one. Each is planned once its sizes are known, and its plan and kernels are kept.
#pragma once

#include <memory>
#include <vector>

#include "runtime/engine.h"
#include "runtime/run_options.h"

namespace keel::core {

// What an attempt throws when memory is short and a later attempt may do better.
struct NoRoom {};

class Executor {
 public:
  // The last attempt has the budget to itself, with all reclaimed that can be. It plans for the
  // memory that is really left, and where that is too little gives `out_of_memory`.
  Executor(Engine& engine, Stream& stream, Arena& arena, bool is_last_attempt,
           const RandomKey& random_key)
      : engine_(engine),
        stream_(stream),
        arena_(arena),
        is_last_attempt_(is_last_attempt),
        random_key_(random_key) {}

  // Unless `keeps_inputs`, tensors that are on the device are used where they are.
  std::vector<Tensor> run(const Feed& feed, const RunOptions& run_options,
                          bool keeps_inputs = false);
  // Plans and warms up all that a run could before it has any inputs.
  void prepare(const Feed& feed);
  // As `repeat`, for a run that has not been made yet. Copying its inputs in is not counted.
  double time(const Feed& feed);
  // Repeats the arena's last run, and returns its milliseconds. A tiled one needs its feed again.
  double repeat(const Feed& feed, std::vector<Profile>* stages);

  // If the run was captured, what the caller's graph needs to stay alive.
  std::vector<std::shared_ptr<const void>> captured;

 private:
  using Lease = BlockPool::Lease;

  void begin(const Feed& feed);
  Argument argument_for(const Port& input, const Feed& feed);
  // The input, or a copy of it on the host that kernels can read.
  Tensor readable(const Tensor& input, size_t port);
  PortTensors inputs_of(const Feed& feed, const RunPlan& plan, bool in_place);
  PortTensors outputs_of(const RunOptions& run_options, const Bindings& bindings,
                         bool in_place) const;
  // Before anything that waits for the device, or frees what a queued kernel may use.
  void drain();

  std::shared_ptr<PlanRunner> runner_of_whole(const Feed& feed);
  std::vector<Tensor> run_whole(const Feed& feed, const RunOptions& run_options, bool keeps_inputs);

  void start_stages(const Feed& feed);
  void copy_to_registers(const Feed& feed);
  std::vector<Tensor> run_stages(const Feed& feed, const RunOptions& run_options);
  void step_through_stages(std::vector<Profile>* profiles);
  std::shared_ptr<PlanRunner> runner_of_stage(size_t index);
  bool pause(const Pause& pause);
  void append(ValueId variable, ValueId part);

  std::shared_ptr<PlanRunner> make_runner(const PlanKey& key);
  std::shared_ptr<const RunPlan> plan_of(const PlanKey& key);
  int64_t register_bytes() const;
  Lease take_block(int64_t bytes, const OriginPtr& origin);
  void obtain(const std::function<bool()>& allocate, int64_t bytes, const OriginPtr& origin);
  [[noreturn]] void throw_shortage(int64_t more_bytes, const OriginPtr& origin);

  Engine& engine_;
  Stream& stream_;
  Arena& arena_;
  bool is_last_attempt_;
  RandomKey random_key_;
  std::optional<Tensor> random_key_tensor_;  // Only made for a graph that takes it.
  std::shared_ptr<Variant> variant_;
  RunState start_;  // With the inputs, which are kept for repeats.
  RunState state_;
  bool has_inputs_on_host_ = false;
};

}  // namespace keel::core
