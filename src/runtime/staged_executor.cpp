#include <algorithm>
#include <chrono>

#include "base/checked.h"
#include "plan/block_pool.h"
#include "runtime/executor.h"

namespace keel::core {
namespace {

constexpr size_t kMostReadyOfAStage = 8;

class StagedExecutor final : public Executor {
 public:
  StagedExecutor(Engine& engine, Stream& stream)
      : engine_(engine), stream_(stream), pool_(engine.allocator()) {}

  std::vector<Tensor> run(const std::shared_ptr<Variant>& variant, const Feed& feed) override {
    if (variant != variant_) ready_ = decltype(ready_)(variant->procedure.stages.size());
    variant_ = variant;
    start_ = {variant->bind(feed), {}};
    engine_.admit(*variant, start_.bindings);
    pool_.begin_run();
    if (!engine_.upload_weights(*variant, stream_)) {
      free_all_idle();
      if (!engine_.upload_weights(*variant, stream_))
        engine_.refuse({variant->procedure.weight_bytes, false});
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
      const Tensor& tensor = outputs.emplace_back(type.dtype, end.bindings(type.shape));
      stream_.download(tensor.data(), end.registers.at(output.value)->get(), tensor.bytes());
    }
    return outputs;
  }

  // The host takes part, so this is its clock.
  double time() override {
    const auto start = std::chrono::steady_clock::now();
    execute(nullptr);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  }

  std::vector<ProfileEntry> profile() override {
    Profile by_step;
    execute(&by_step);
    std::vector<ProfileEntry> entries;
    for (auto& [step, entry] : by_step) entries.push_back(std::move(entry));
    return entries;
  }

 private:
  using Lease = BlockPool::Lease;
  using Profile = std::map<std::pair<size_t, ValueId>, ProfileEntry>;

  struct State {
    Bindings bindings;
    std::map<ValueId, Lease> registers;
  };

  // A stage's plan, and its launches at the addresses that they last had.
  struct Ready {
    Plan plan;
    std::byte* arena = nullptr;
    std::map<BufferId, std::byte*> outside;
    std::unique_ptr<Runner> runner;
  };

  State execute(Profile* profile) {
    const Procedure& procedure = variant_->procedure;
    State state = start_;
    for (size_t next = 0; next < procedure.stages.size();) {
      check_cancelled();
      const Stage& stage = procedure.stages[next];
      procedure.outline.derive(state.bindings);
      stage.graph().requirements.check(state.bindings);
      if (!stage.writes.empty()) run_stage(next, state, profile);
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

  Ready& ready_for(size_t index, const Bindings& bindings) {
    const Stage& stage = variant_->procedure.stages[index];
    std::list<Ready>& known = ready_[index];
    const auto found = std::ranges::find_if(
        known, [&](const Ready& ready) { return ready.plan.bindings.symbols == bindings.symbols; });
    if (found != known.end()) {
      known.splice(known.begin(), known, found);
      return known.front();
    }
    if (known.size() == kMostReadyOfAStage) known.pop_back();
    return known.emplace_front(
        Ready{make_plan(*stage.schedule, bindings, engine_.backend(), Ports::Outside)});
  }

  void run_stage(size_t index, State& state, Profile* profile) {
    const Stage& stage = variant_->procedure.stages[index];
    const Program& program = stage.schedule->program;
    Ready& ready = ready_for(index, state.bindings);
    const auto buffer_of = [&](const Port& port) { return *program.placements[port.value].buffer; };

    std::map<BufferId, Lease> ports;
    for (size_t i = 0; i < stage.reads.size(); ++i)
      ports[buffer_of(program.graph.inputs[i])] = state.registers.at(stage.reads[i]);
    for (const ValueId value : stage.writes) state.registers.erase(value);
    for (size_t i = 0; i < stage.writes.size(); ++i) {
      const BufferId id = buffer_of(program.graph.outputs[i]);
      if (!ports[id])
        ports[id] = take(ready.plan.buffers[id].bytes, program.buffers[id].origin, state);
      state.registers[stage.writes[i]] = ports[id];
    }
    if (ready.plan.tasks.empty()) return;
    if (!arena_ || arena_.get_deleter().bytes < ready.plan.arena_bytes)
      grow_arena(ready.plan, state);

    std::map<BufferId, std::byte*> outside;
    for (const auto& [id, lease] : ports) outside[id] = lease->get();
    if (!ready.runner || ready.arena != arena_.get() || ready.outside != outside) {
      ready.runner = stream_.prepare(
          ready.plan.launches(*stage.schedule, variant_->weights.get() + stage.weights_offset,
                              arena_.get(), outside),
          arena_.get() + Plan::kReserved.offset);
      ready.arena = arena_.get();
      ready.outside = std::move(outside);
    }
    if (profile) add_to(*profile, index, ready);
    ready.runner->run();
  }

  static void add_to(Profile& profile, size_t stage, const Ready& ready) {
    auto task = ready.plan.tasks.begin();
    for (const ProfileEntry& entry : profile_of(*ready.runner, ready.plan)) {
      const auto [total, is_new] = profile.try_emplace({stage, task++->step->value}, entry);
      if (!is_new) total->second.time.milliseconds += entry.time.milliseconds;
    }
  }

  Lease take(int64_t bytes, const OriginPtr& origin, const State& state) {
    if (Lease lease = pool_.take(bytes)) return lease;
    free_all_idle();
    if (Lease lease = pool_.take(bytes)) return lease;
    refuse(BlockPool::rounded(bytes), origin, state);
  }

  void grow_arena(const Plan& plan, const State& state) {
    arena_.reset();
    arena_ = engine_.allocator().allocate(BlockPool::rounded(plan.arena_bytes));
    if (arena_) return;
    free_all_idle();
    arena_ = engine_.allocator().allocate(plan.arena_bytes);
    if (!arena_) refuse(plan.arena_bytes, plan.peak, state);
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
    int64_t held = variant_->procedure.weight_bytes;
    for (const auto& [memory, bytes] : blocks) held += bytes;
    engine_.refuse(
        {checked_add(held, more), false, origin, held,
         forecast(variant_->procedure, start_.bindings, engine_.backend()).peak_bytes()});
  }

  Engine& engine_;
  Stream& stream_;
  std::shared_ptr<Variant> variant_;
  BlockPool pool_;
  Allocator::Memory arena_{nullptr, Allocator::Release{}};  // Each stage has it in turn.
  State start_;
  std::vector<std::list<Ready>> ready_;  // By stage, the last used first.
};

}  // namespace

std::unique_ptr<Executor> make_staged_executor(Engine& engine, Stream& stream) {
  return std::make_unique<StagedExecutor>(engine, stream);
}

}  // namespace keel::core
