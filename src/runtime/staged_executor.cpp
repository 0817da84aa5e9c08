#include <algorithm>
#include <chrono>

#include "base/checked.h"
#include "plan/block_pool.h"
#include "plan/tiling/tiler.h"
#include "runtime/executor.h"

namespace keel::core {
namespace {

constexpr size_t kMostReadyOfAStage = 8;

class StagedExecutor final : public Executor {
 public:
  StagedExecutor(Engine& engine, Courier& courier)
      : engine_(engine), courier_(courier), stream_(courier.stream()), pool_(engine.allocator()) {}

  std::vector<Tensor> run(const std::shared_ptr<Variant>& variant, const Feed& feed,
                          const Delivery& delivery) override {
    Bindings bindings = variant->bind(feed);
    if (variant != variant_) ready_ = decltype(ready_)(variant->procedure.stages.size());
    variant_ = variant;
    if (!recall(0, bindings)) remember(0, engine_.admit(*variant, bindings).plan);
    start_ = {std::move(bindings), {}};
    pool_.begin_run();
    if (!engine_.upload_weights(*variant, stream_)) {
      free_all_idle();
      if (!engine_.upload_weights(*variant, stream_))
        refuse(variant->procedure.weight_bytes, nullptr, start_);
    }
    const Graph& graph = variant->ports();
    for (const Port& input : graph.inputs) {
      const Tensor& tensor = *feed.at(input.name).tensor;
      const Lease memory = take(tensor.bytes(), graph[input.value].origins.front(), start_);
      stream_.upload(memory->get(), tensor.data(), tensor.bytes());
      start_.registers[input.value] = memory;
    }

    const State end = execute(nullptr);
    std::vector<Tensor> outputs;
    for (const Port& output : graph.outputs) {
      const TensorType& type = graph.type_of(output);
      outputs.push_back(delivery.tensor_for(outputs.size(), type.dtype, end.bindings(type.shape),
                                            &engine_.backend()));
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      stream_.download(outputs[i].data(), end.registers.at(graph.outputs[i].value)->get(),
                       outputs[i].bytes());
    return outputs;
  }

  // The host takes part, so this is its clock.
  double time() override {
    const auto start = std::chrono::steady_clock::now();
    execute(nullptr);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  }

  std::vector<Profile> profile() override {
    std::vector<Profile> stages(ready_.size());
    execute(stages.data());
    return stages;
  }

 private:
  using Lease = BlockPool::Lease;

  struct State {
    Bindings bindings;
    std::map<ValueId, Lease> registers;
  };

  State execute(Profile* profiles) {
    const Procedure& procedure = variant_->procedure;
    State state = start_;
    for (size_t next = 0; next < procedure.stages.size();) {
      check_cancelled();
      const Stage& stage = procedure.stages[next];
      procedure.outline.derive(state.bindings);
      stage.graph().requirements.check(state.bindings);
      if (!stage.writes.empty()) run_stage(next, state, profiles ? profiles + next : nullptr);
      next = (pause(stage.pause, state) ? stage.pause.target : next) + 1;
      const size_t now = std::min(next, procedure.stages.size() - 1);
      std::erase_if(state.registers,
                    [&](const auto& held) { return procedure.last_use.at(held.first) < now; });
    }
    return state;
  }

  // Says whether it jumps.
  bool pause(const Pause& pause, State& state) {
    const bool jumps = pause.jumps_if && evaluate(pause.jumps_if, state.bindings).integer() != 0;
    State changed = state;
    for (const auto& [id, size] : pause.symbols)
      changed.bindings.symbols[id] = state.bindings(size);
    for (const auto& [variable, value] : pause.variables)
      changed.registers[variable] = state.registers.at(value);
    if (pause.measures) {
      const auto [value, first] = *pause.measures;
      const int64_t count = element_count(state.bindings(variant_->ports()[value].type.shape));
      stream_.download(reinterpret_cast<std::byte*>(changed.bindings.symbols.data() + first),
                       state.registers.at(value)->get(), count * size_of(DType::I64));
    }
    state = std::move(changed);
    return jumps;
  }

  // Puts the stage's runner for these sizes first in its list, if there is one.
  bool recall(size_t index, const Bindings& bindings) {
    std::list<PlanRunner>& known = ready_[index];
    const auto found = std::ranges::find_if(known, [&](const PlanRunner& runner) {
      return runner.plan().bindings.symbols == bindings.symbols;
    });
    if (found == known.end()) return false;
    known.splice(known.begin(), known, found);
    return true;
  }

  void remember(size_t index, RunPlan plan) {
    std::list<PlanRunner>& known = ready_[index];
    if (known.size() == kMostReadyOfAStage) known.pop_back();
    known.emplace_front(*variant_->procedure.stages[index].schedule, std::move(plan), courier_);
  }

  void run_stage(size_t index, State& state, Profile* profile) {
    const Stage& stage = variant_->procedure.stages[index];
    const Program& program = stage.schedule->program;
    if (!recall(index, state.bindings))
      remember(index, plan_within(*stage.schedule, state.bindings, engine_.backend(),
                                  Ports::Outside, std::numeric_limits<int64_t>::max()));

    std::map<BufferId, Lease> ports;
    for (size_t i = 0; i < stage.reads.size(); ++i)
      ports[program.buffer_of(program.graph.inputs[i])] = state.registers.at(stage.reads[i]);
    for (const ValueId value : stage.writes) state.registers.erase(value);
    for (size_t i = 0; i < stage.writes.size(); ++i) {
      const BufferId id = program.buffer_of(program.graph.outputs[i]);
      const Buffer& buffer = program.buffers[id];
      if (!ports[id]) ports[id] = take(buffer.bytes(state.bindings), buffer.origin, state);
      state.registers[stage.writes[i]] = ports[id];
    }
    const RunPlan& plan = ready_[index].front().plan();
    if (plan.is_idle()) return;
    if (!arena_ || arena_.get_deleter().bytes < plan.arena_bytes) grow_arena(index, state);

    PlanRunner::Memory memory{variant_->weights.get() + stage.weights_offset, arena_.get()};
    for (const auto& [id, lease] : ports) memory.outside[id] = lease->get();
    PlanRunner& runner = ready_[index].front();
    runner.use(std::move(memory));
    runner.run({}, {}, profile);
  }

  Lease take(int64_t bytes, const OriginPtr& origin, const State& state) {
    if (Lease lease = pool_.take(bytes)) return lease;
    free_all_idle();
    if (Lease lease = pool_.take(bytes)) return lease;
    refuse(BlockPool::rounded(bytes), origin, state);
  }

  // Tiles the stage if that is the only way.
  void grow_arena(size_t index, const State& state) {
    Allocator& allocator = engine_.allocator();
    std::list<PlanRunner>& known = ready_[index];
    const auto allocates = [&](int64_t bytes) {
      if (bytes <= allocator.room()) arena_ = allocator.allocate(bytes);
      return arena_ != nullptr;
    };
    arena_.reset();
    if (allocates(BlockPool::rounded(known.front().plan().arena_bytes))) return;
    free_all_idle();
    if (allocates(known.front().plan().arena_bytes)) return;
    const Schedule& schedule = *variant_->procedure.stages[index].schedule;
    RunPlan plan =
        plan_within(schedule, state.bindings, engine_.backend(), Ports::Outside, allocator.room());
    if (!allocates(plan.arena_bytes)) refuse(plan.arena_bytes, plan.peak(), state);
    known.pop_front();
    remember(index, std::move(plan));
  }

  void free_all_idle() {
    arena_.reset();
    pool_.free_idle();
    engine_.drop_variants();
  }

  [[noreturn]] void refuse(int64_t more, const OriginPtr& origin, const State& state) const {
    std::map<const std::byte*, int64_t> blocks;
    for (const auto* registers : {&start_.registers, &state.registers})
      for (const auto& [value, lease] : *registers)
        blocks[lease->get()] = lease->get_deleter().bytes;
    int64_t held = variant_->held_weight_bytes();
    for (const auto& [memory, bytes] : blocks) held += bytes;
    engine_.refuse({checked_add(held, more), false, origin, held}, *variant_, start_.bindings);
  }

  Engine& engine_;
  Courier& courier_;
  Stream& stream_;
  std::shared_ptr<Variant> variant_;
  BlockPool pool_;
  Allocator::Memory arena_{nullptr, Allocator::Release{}};  // Each stage has it in turn.
  State start_;
  std::vector<std::list<PlanRunner>> ready_;  // By stage, the last used first.
};

}  // namespace

std::unique_ptr<Executor> make_staged_executor(Engine& engine, Courier& courier) {
  return std::make_unique<StagedExecutor>(engine, courier);
}

}  // namespace keel::core
