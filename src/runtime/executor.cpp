#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/checked.h"
#include "plan/tiling/tiler.h"
#include "runtime/count_readback.h"

namespace keel::core {
namespace {

// A whole run is looked up by its inputs' shapes, as that spares a warm one their checks.
PlanKey key_of(const Feed& feed) {
  Extents sizes;
  for (const auto& [name, fed] : feed) {
    sizes.push_back(std::ssize(fed.shape));
    sizes.insert(sizes.end(), fed.shape.begin(), fed.shape.end());
  }
  return {0, std::move(sizes)};
}

PlanKey key_of(size_t index, const Stage& stage, const Bindings& bindings) {
  Extents sizes;
  sizes.reserve(stage.symbols.size());
  for (const int id : stage.symbols) sizes.push_back(bindings.symbols[id]);
  return {index, std::move(sizes)};
}

// A register that is memory of someone else's, and takes none of the budget.
BlockPool::Lease borrowed(std::byte* memory) {
  return {new Allocator::Memory(memory, {nullptr, 0}), [](Allocator::Memory* owner) {
            std::ignore = std::unique_ptr<Allocator::Memory>(owner)->release();
          }};
}

}  // namespace

std::vector<Tensor> Executor::run(const Feed& feed, const RunOptions& run_options,
                                  bool keeps_inputs) {
  begin(feed);
  return variant_->staged.is_staged() ? run_stages(feed, run_options)
                                      : run_whole(feed, run_options, keeps_inputs);
}

void Executor::prepare(const Feed& feed) {
  begin(feed);
  drain();
  if (!variant_->staged.is_staged()) return runner_of_whole(feed)->warm_up(stream_);
  start_stages(feed);
  if (has_inputs_on_host_) return;
  if (const auto first = runner_of_stage(0)) first->warm_up(stream_);
}

double Executor::time(const Feed& feed) {
  begin(feed);
  drain();
  if (variant_->staged.is_staged()) {
    start_stages(feed);
    copy_to_registers(feed);
    stream_.wait();
    arena_.last_run = {variant_, nullptr, start_, has_inputs_on_host_};
  } else {
    arena_.last_run = {variant_, runner_of_whole(feed)};
    arena_.last_run->whole->use_outside({});
  }
  return repeat(feed, nullptr);
}

double Executor::repeat(const Feed& feed, std::vector<Profile>* stages) {
  const Arena::LastRun last = *arena_.last_run;
  variant_ = last.variant;
  if (stages) stages->assign(variant_->staged.stages.size(), {});
  if (last.whole) {
    const PortTensors inputs =
        feed.empty() ? PortTensors() : inputs_of(feed, last.whole->plan(), false);
    double milliseconds = 0;
    stream_.complete([&] {
      milliseconds = last.whole->repeat(stream_, inputs.tensors, arena_.parking.memory.get(),
                                        stages ? stages->data() : nullptr);
    });
    return milliseconds;
  }

  start_ = last.start;
  has_inputs_on_host_ = last.has_inputs_on_host;
  if (has_inputs_on_host_) stream_.complete([&] { copy_to_registers(feed); });
  // The host takes part, so this is its clock.
  using Clock = std::chrono::steady_clock;
  const Clock::time_point started = Clock::now();
  state_ = start_;
  step_through_stages(stages);
  stream_.wait();
  return std::chrono::duration<double, std::milli>(Clock::now() - started).count();
}

void Executor::begin(const Feed& feed) {
  arena_.last_run.reset();
  variant_ = engine_.variant_for(feed);
}

Argument Executor::argument_for(const Port& input, const Feed& feed) {
  if (input.name != kRandomKey) return feed.at(input.name);
  if (!random_key_tensor_) {
    random_key_tensor_.emplace(DType::U64, Extents{std::ssize(random_key_)});
    std::memcpy(random_key_tensor_->data(), random_key_.data(), sizeof random_key_);
  }
  return {DType::U64, random_key_tensor_->shape(), &*random_key_tensor_};
}

Tensor Executor::readable(const Tensor& input, size_t port) {
  if (input.bytes() == 0 || engine_.backend().can_read(input)) return input;
  PinnedBuffer& pinned = arena_.pinned_inputs[port];
  drain();
  pinned.reserve(engine_.backend(), round_up(input.bytes(), kAlignment));
  stream_.copy_and_wait(pinned.memory.get(), input.data(), input.bytes());
  return {input.dtype(), input.shape(), pinned.memory};
}

PortTensors Executor::inputs_of(const Feed& feed, const RunPlan& plan, bool in_place) {
  PortTensors inputs;
  for (const Port& port : variant_->ports().inputs) {
    const Argument fed = argument_for(port, feed);
    inputs.tensors.push_back(*fed.tensor);
    if (in_place) inputs.are_usable_in_place.push_back(fed.is_on_device);
  }
  for (const Copy& source : plan.on_host)
    if (source.array == Copy::Array::Input)
      inputs.tensors[source.port] = readable(inputs.tensors[source.port], source.port);
  return inputs;
}

PortTensors Executor::outputs_of(const RunOptions& run_options, const Bindings& bindings,
                                 bool in_place) const {
  const Graph& graph = variant_->ports();
  PortTensors outputs{.progress = run_options.progress};
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    outputs.tensors.push_back(run_options.tensor_for(i, graph.type_of(graph.outputs[i]).dtype,
                                                     output_shape(graph, i, bindings),
                                                     &engine_.backend()));
    if (in_place) outputs.are_usable_in_place.push_back(run_options.is_on_device(i));
  }
  return outputs;
}

void Executor::drain() {
  arena_.await_enqueued_run();
  stream_.wait();
}

std::shared_ptr<PlanRunner> Executor::runner_of_whole(const Feed& feed) {
  const Arena::RunnerKey key{variant_.get(), key_of(feed)};
  if (const auto* found = arena_.runners.find(key)) return *found;
  state_.bindings = start_.bindings = variant_->bind(feed);
  engine_.check_capacity(variant_->schedule(), state_.bindings);
  return make_runner(key.second);
}

std::vector<Tensor> Executor::run_whole(const Feed& feed, const RunOptions& run_options,
                                        bool keeps_inputs) {
  const std::shared_ptr<PlanRunner> runner = runner_of_whole(feed);
  const Program& program = variant_->schedule().program;
  const bool in_place = run_options.needs_gpu(feed) && !keeps_inputs;
  std::byte* const parking = arena_.parking.memory.get();
  if (run_options.is_enqueued && engine_.backend().is_discrete() && !runner->plan().is_tiled() &&
      !variant_->has_counted_outputs) {
    const PortTensors inputs = inputs_of(feed, runner->plan(), in_place);
    PortTensors outputs = outputs_of(run_options, runner->plan().bindings, in_place);
    if (!runner->is_warm()) {
      drain();
      runner->warm_up(stream_);
    }
    arena_.fence = stream_.enqueue_on(run_options.stream, arena_.fence.get(),
                                      [&] { runner->run(stream_, inputs, outputs, parking); });
    if (!arena_.fence) captured = {runner, arena_.memory};
    if (!arena_.fence && random_key_tensor_)
      captured.push_back(std::make_shared<Tensor>(*random_key_tensor_));
    return std::move(outputs.tensors);
  }

  if (run_options.is_enqueued) engine_.backend().await_callers_stream(run_options.stream);
  drain();
  const PortTensors inputs = inputs_of(feed, runner->plan(), in_place);
  std::vector<Tensor> results;
  if (program.counts) {
    results = CountReadback(program, *runner, engine_.backend(), stream_, arena_.readback)
                  .run_whole(inputs, run_options, in_place);
  } else {
    PortTensors outputs = outputs_of(run_options, runner->plan().bindings, in_place);
    stream_.complete([&] { runner->run(stream_, inputs, outputs, parking); });
    results = std::move(outputs.tensors);
  }
  if (runner->has_inputs()) arena_.last_run = {variant_, runner};
  return results;
}

// Gives each input its register, and sees that the weights are there.
void Executor::start_stages(const Feed& feed) {
  const StagedProgram& staged = variant_->staged;
  state_.bindings = start_.bindings = variant_->bind(feed);
  const PlanKey key = key_of(0, staged.stages.front(), start_.bindings);
  if (const auto known = variant_->find_plan(key)) {
    has_inputs_on_host_ = known->leaves_inputs_on_host;
  } else {
    FirstStage start = engine_.admit(*variant_, start_.bindings);
    has_inputs_on_host_ = start.plan.leaves_inputs_on_host;
    if (!is_last_attempt_) variant_->keep_plan(key, std::move(start.plan));
  }
  arena_.blocks.begin_run();
  obtain([&] { return engine_.weights().upload(*variant_, stream_); }, 0, nullptr);
  const Graph& graph = variant_->ports();
  for (const Port& input : graph.inputs) {
    const Argument fed = argument_for(input, feed);
    if (!has_inputs_on_host_)
      start_.registers[input.value] = take_block(element_count(fed.shape) * size_of(fed.dtype),
                                                 graph[input.value].origins.front());
  }
  state_ = start_;
}

void Executor::copy_to_registers(const Feed& feed) {
  const std::vector<Port>& inputs = variant_->ports().inputs;
  for (size_t port = 0; port < inputs.size(); ++port) {
    const Argument fed = argument_for(inputs[port], feed);
    Lease& block = start_.registers[inputs[port].value];
    if (has_inputs_on_host_)
      state_.registers[inputs[port].value] = block = borrowed(readable(*fed.tensor, port).data());
    else
      stream_.copy({block->get(), fed.tensor->data(), fed.tensor->bytes()});
  }
}

std::vector<Tensor> Executor::run_stages(const Feed& feed, const RunOptions& run_options) {
  if (run_options.is_enqueued) engine_.backend().await_callers_stream(run_options.stream);
  drain();
  start_stages(feed);
  copy_to_registers(feed);
  step_through_stages(nullptr);

  const Graph& graph = variant_->ports();
  std::vector<Tensor> outputs = outputs_of(run_options, state_.bindings, false).tensors;
  stream_.complete([&] {
    for (size_t i = 0; i < outputs.size(); ++i)
      stream_.copy({outputs[i].data(), state_.registers.at(graph.outputs[i].value)->get(),
                    outputs[i].bytes()});
  });
  arena_.last_run = {variant_, nullptr, std::move(start_), has_inputs_on_host_};
  return outputs;
}

void Executor::step_through_stages(std::vector<Profile>* profiles) {
  const StagedProgram& staged = variant_->staged;
  for (size_t next = 0; next < staged.stages.size();) {
    check_cancelled();
    const Stage& stage = staged.stages[next];
    const Program& program = stage.schedule->program;
    program.graph.derive(state_.bindings);
    program.graph.requirements.check(state_.bindings);
    Profile* const profile = profiles ? &(*profiles)[next] : nullptr;
    if (const auto runner = runner_of_stage(next); program.counts)
      CountReadback(program, *runner, engine_.backend(), stream_, arena_.readback)
          .run_stage(state_.bindings, profile);
    else if (runner)
      runner->run(stream_, {}, {}, arena_.parking.memory.get(), profile);
    next = (pause(stage.pause) ? stage.pause.target : next) + 1;
    const size_t now = std::min(next, staged.stages.size() - 1);
    std::erase_if(state_.registers,
                  [&](const auto& held) { return staged.last_use.at(held.first) < now; });
  }
}

// Gives the stage's results their registers. Null if it has no kernel to run.
std::shared_ptr<PlanRunner> Executor::runner_of_stage(size_t index) {
  const Stage& stage = variant_->staged.stages[index];
  const Program& program = stage.schedule->program;
  if (stage.writes.empty() && !program.counts) return nullptr;
  const Arena::RunnerKey key{variant_.get(), key_of(index, stage, state_.bindings)};
  if (!arena_.runners.find(key)) engine_.check_capacity(*stage.schedule, state_.bindings);
  std::map<BufferId, Lease> ports;
  for (size_t i = 0; i < stage.reads.size(); ++i)
    ports[program.buffer_of(program.graph.inputs[i])] = state_.registers.at(stage.reads[i]);
  for (const ValueId value : stage.writes) state_.registers.erase(value);
  for (size_t i = 0; i < stage.writes.size(); ++i) {
    const BufferId id = program.buffer_of(program.graph.outputs[i]);
    const Buffer& buffer = program.buffers[id];
    if (!ports[id]) ports[id] = take_block(buffer.bytes(state_.bindings), buffer.origin);
    state_.registers[stage.writes[i]] = ports[id];
  }

  const auto* found = arena_.runners.find(key);
  std::shared_ptr<PlanRunner> runner = found ? *found : make_runner(key.second);
  if (runner->plan().is_idle()) return nullptr;
  std::map<BufferId, std::byte*> addresses;
  for (const auto& [id, lease] : ports) addresses[id] = lease->get();
  runner->use_outside(std::move(addresses));
  return runner;
}

// Says whether it jumps.
bool Executor::pause(const Pause& pause) {
  const bool jumps = pause.jumps_if && evaluate(pause.jumps_if, state_.bindings).integer() != 0;
  for (const auto& [variable, part] : pause.appends) append(variable, part);
  RunState changed = state_;
  for (const auto& [id, size] : pause.symbols) changed.bindings.symbols[id] = state_.bindings(size);
  for (const auto& [variable, value] : pause.variables)
    changed.registers[variable] = state_.registers.at(value);
  if (pause.measures) {
    const auto [value, first] = *pause.measures;
    const int64_t count = element_count(state_.bindings(variant_->ports()[value].type.shape));
    stream_.copy_and_wait(reinterpret_cast<std::byte*>(changed.bindings.symbols.data() + first),
                          state_.registers.at(value)->get(), count * size_of(DType::I64));
  }
  state_ = std::move(changed);
  return jumps;
}

// The variable's block doubles when it is full, so a loop copies each element about twice. An empty
// variable may share its block with others, and so gets a new one.
void Executor::append(ValueId variable, ValueId part) {
  const Graph& graph = variant_->ports();
  const auto bytes_of = [&](ValueId value) {
    const TensorType& type = graph[value].type;
    return checked_mul(element_count(state_.bindings(type.shape)), size_of(type.dtype));
  };
  const int64_t used = bytes_of(variable);
  const int64_t needed = checked_add(used, bytes_of(part));
  Lease& stack = state_.registers.at(variable);
  if (used == 0 || needed > stack->get_deleter().bytes) {
    int64_t& usual = arena_.scan_output_bytes[variable];
    Lease grown = arena_.blocks.take(std::max({needed, 2 * used, usual}));
    if (!grown) grown = take_block(needed, graph[part].origins.front());
    usual = grown->get_deleter().bytes;
    if (used > 0) {
      stream_.copy_and_wait(grown->get(), stack->get(), used);
      arena_.blocks.free_once_unused(stack);
    }
    stack = std::move(grown);
  }
  stream_.copy({stack->get() + used, state_.registers.at(part)->get(), needed - used});
}

std::shared_ptr<PlanRunner> Executor::make_runner(const PlanKey& key) {
  drain();
  arena_.runners.erase_if([](const Arena::RunnerKey& old) { return old.first->is_evicted.load(); });
  const std::shared_ptr<const RunPlan> plan = plan_of(key);
  const bool is_staged = variant_->staged.is_staged();
  const int64_t bytes = is_staged && plan->is_idle() ? 0 : plan->arena_bytes;
  obtain([&] { return engine_.weights().upload(*variant_, stream_); }, bytes, plan->peak());
  const auto grow_to = [&](int64_t size) {
    if (size <= arena_.bytes()) return true;
    arena_.runners.clear();
    arena_.memory.reset();
    Allocator::Memory memory = engine_.allocator().allocate(size);
    if (memory) arena_.memory = std::make_shared<Allocator::Memory>(std::move(memory));
    return arena_.memory != nullptr;
  };
  // Sizes that the data decide vary a little from run to run, so their arena has room to spare.
  if (bytes > arena_.bytes() && !(is_staged && grow_to(BlockPool::rounded(bytes))))
    obtain([&] { return grow_to(bytes); }, bytes, plan->peak());
  arena_.parking.reserve(engine_.backend(), plan->parked_bytes);
  const size_t stage = key.first;
  const auto runner = std::make_shared<PlanRunner>(
      std::shared_ptr<const Schedule>(variant_, &variant_->schedule(stage)), plan,
      Addresses{variant_->weights.addresses[stage],
                arena_.memory ? arena_.memory->get() : nullptr});
  engine_.commit_to_held_counts(*variant_);
  return arena_.runners.insert({variant_.get(), key}, runner, cache_cost(*plan));
}

// The fastest plan that the budget allows, however much of that other runs hold just now.
std::shared_ptr<const RunPlan> Executor::plan_of(const PlanKey& key) {
  if (auto known = variant_->find_plan(key)) return known;
  const StagedProgram& staged = variant_->staged;
  const Schedule& schedule = variant_->schedule(key.first);
  const Ports ports = staged.is_staged() ? Ports::Outside : Ports::Inside;
  RunPlan plan = plan_whole(schedule, state_.bindings, engine_.backend(), ports);

  // Asking the system what is free is slow, and needless if the run fits what it has already.
  int64_t room = arena_.bytes();
  if (plan.arena_bytes > room || !variant_->weights.are_uploaded) {
    const int64_t outputs = staged.is_staged() ? 0 : variant_->output_bytes(state_.bindings);
    const int64_t own = (variant_->weights.are_uploaded ? staged.weight_bytes : 0) +
                        arena_.bytes() + arena_.blocks.held_bytes();
    room = is_last_attempt_ ? engine_.allocator().room(outputs) + own : engine_.limit(outputs);
    room -= staged.weight_bytes + register_bytes();
  }
  plan = plan_tiled(schedule, std::move(plan), engine_.backend(), ports, room);
  if (plan.arena_bytes > room && !(staged.is_staged() && plan.is_idle())) {
    is_last_attempt_ = true;  // No other would find more room.
    throw_shortage(plan.arena_bytes, plan.peak());
  }
  plan.leaves_inputs_on_host = has_inputs_on_host_;
  return variant_->keep_plan(key, std::move(plan));
}

int64_t Executor::register_bytes() const {
  std::map<const std::byte*, int64_t> blocks;
  for (const auto* registers : {&start_.registers, &state_.registers})
    for (const auto& [value, lease] : *registers) blocks[lease->get()] = lease->get_deleter().bytes;
  int64_t total = 0;
  for (const auto& [memory, bytes] : blocks) total += bytes;
  return total;
}

Executor::Lease Executor::take_block(int64_t bytes, const OriginPtr& origin) {
  Lease block;
  obtain([&] { return (block = arena_.blocks.take(bytes)) != nullptr; }, BlockPool::rounded(bytes),
         origin);
  return block;
}

// Frees more and more until `allocate` succeeds. `bytes` is what the run needs beyond its weights
// and registers.
void Executor::obtain(const std::function<bool()>& allocate, int64_t bytes,
                      const OriginPtr& origin) {
  if (allocate()) return;
  drain();
  arena_.blocks.free_idle();
  if (allocate()) return;
  engine_.budget().reclaim(Budget::Reclaim::IdleArenas);
  if (allocate()) return;
  arena_.trim();
  if (!allocate()) throw_shortage(bytes, origin);
}

void Executor::throw_shortage(int64_t more_bytes, const OriginPtr& origin) {
  const int64_t weights = variant_->staged.weight_bytes;
  const int64_t registers = register_bytes();
  const int64_t needed = checked_add(checked_add(weights, registers), more_bytes);
  if (!is_last_attempt_) throw NoRoom();
  engine_.refuse({needed, origin, (variant_->weights.are_uploaded ? weights : 0) + registers},
                 *variant_, start_.bindings);
}

}  // namespace keel::core
