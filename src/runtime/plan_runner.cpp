#include "runtime/plan_runner.h"

namespace keel::core {
namespace {

void add_to(Profile& profile, const std::vector<KernelTime>& times, const Plan& plan) {
  auto planned = plan.steps.begin();
  for (const KernelTime& time : times) {
    const Step& step = *planned++->step;
    ProfileEntry& total =
        profile.try_emplace(step.value, KernelTime{time.kernel}, step.origins).first->second;
    const tiling::Workload work = tiling::workload_of(step, plan.bindings);
    total.time.milliseconds += time.milliseconds;
    total.work.operations += work.operations;
    total.work.bytes += work.bytes;
  }
}

}  // namespace

PlanRunner::PlanRunner(std::shared_ptr<const Schedule> schedule,
                       std::shared_ptr<const RunPlan> plan, Addresses addresses)
    : schedule_(std::move(schedule)), plan_(std::move(plan)), addresses_(std::move(addresses)) {
  for (const Sweep& sweep : plan_->sweeps)
    for (const Tile& tile : sweep.tiles) tiles_.push_back({&tile});
  if (plan_->is_tiled()) return;

  // Kernels read whole 16-byte words, and a port may be only the start of its buffer.
  constexpr int64_t kWidestLoad = 16;
  const std::vector<Buffer>& buffers = schedule_->program.buffers;
  for (const auto* copies : {&tiles_.front().tile->loads, &tiles_.front().tile->stores})
    for (const Copy& copy : *copies)
      if (copy.bytes % kWidestLoad == 0 &&
          copy.bytes == buffers[copy.buffer].bytes(plan_->bindings))
        in_place_.push_back(&copy);
}

void PlanRunner::use_outside(std::map<BufferId, std::byte*> outside) {
  if (outside == addresses_.outside) return;
  addresses_.outside = std::move(outside);
  for (PreparedTile& prepared : tiles_) prepared.has_moved = true;
}

// Where two ports have one buffer, the first has it in place and the second is copied.
void PlanRunner::use_in_place(const PortTensors& inputs, const PortTensors& outputs) {
  std::map<BufferId, std::byte*> outside;
  for (const Copy* copy : in_place_) {
    const PortTensors& ports = copy->array == Copy::Array::Input ? inputs : outputs;
    if (ports.are_usable_in_place.empty() || !ports.are_usable_in_place[copy->port]) continue;
    std::byte* const data = ports.tensors[copy->port].data();
    if (reinterpret_cast<uintptr_t>(data) % kAlignment == 0) outside.emplace(copy->buffer, data);
  }
  use_outside(std::move(outside));
}

Runner& PlanRunner::runner_of(PreparedTile& prepared, Stream& stream, Profile* profile) {
  auto& [tile, runner, has_moved] = prepared;
  // A runner that fails to move is made anew by the next run.
  if (runner && has_moved) {
    std::unique_ptr<Runner> moving = std::move(runner);
    const bool was_warm = std::exchange(is_warm_, false);
    moving->rebind(tile->plan.launches(addresses_), stream);
    runner = std::move(moving);
    is_warm_ = was_warm;
  }
  if (!runner)
    runner =
        stream.prepare(tile->plan.launches(addresses_), addresses_.arena + Plan::kReserved.offset);
  has_moved = false;
  if (profile) add_to(*profile, runner->profile(stream), tile->plan);
  return *runner;
}

void PlanRunner::warm_up(Stream& stream) {
  // The memory of an earlier run's caller must not be touched.
  if (!in_place_.empty()) use_outside({});
  for (PreparedTile& prepared : tiles_) {
    check_cancelled();
    if (!prepared.tile->plan.reads_on_host()) runner_of(prepared, stream, nullptr).warm_up(stream);
  }
  is_warm_ = true;
}

void PlanRunner::run(Stream& stream, const PortTensors& inputs, const PortTensors& outputs,
                     std::byte* parking, Profile* profile) {
  if (plan_->is_tiled()) {
    run_tiles(stream, {stream, addresses_.arena, parking, inputs.tensors, outputs.tensors}, outputs,
              profile);
    return;
  }
  if (!in_place_.empty()) use_in_place(inputs, outputs);
  const Tile& tile = *tiles_.front().tile;
  const auto copy = [&](std::byte* to, const std::byte* from, int64_t bytes) {
    if (to && to != from) stream.copy({to, from, bytes});
  };
  for (const Copy& load : tile.loads)
    copy(tile.plan.address_of(load.buffer, addresses_), inputs.tensors[load.port].data(),
         load.bytes);
  runner_of(tiles_.front(), stream, profile).launch(stream);
  is_warm_ = true;
  for (const Copy& store : tile.stores)
    copy(outputs.tensors[store.port].data(), tile.plan.address_of(store.buffer, addresses_),
         store.bytes);
}

double PlanRunner::repeat(Stream& stream, std::span<const Tensor> inputs, std::byte* parking,
                          Profile* profile) {
  return run_tiles(stream, {stream, addresses_.arena, parking, inputs, {}}, {}, profile);
}

void PlanRunner::report_progress(size_t next, const PortTensors& outputs) const {
  if (tiles_[next - 1].tile->stores.empty()) return;
  for (size_t port = 0; port < outputs.tensors.size(); ++port) {
    int64_t complete = outputs.tensors[port].bytes();
    for (size_t i = next - 1; i < tiles_.size(); ++i)
      for (const Copy& store : tiles_[i].tile->stores)
        if (store.array == Copy::Array::Output && store.port == port &&
            (i >= next || store.is_overlapped))
          complete = std::min(complete, store.on_host.offset);
    outputs.progress(port, outputs.tensors[port], complete);
  }
}

double PlanRunner::run_tiles(Stream& stream, TileCopier copier, const PortTensors& outputs,
                             Profile* profile) {
  stream.wait();
  for (const Copy& source : plan_->on_host) {
    std::byte* const address = copier.host_address(source);
    if (std::exchange(addresses_.on_host[source.buffer], address) != address)
      for (PreparedTile& prepared : tiles_) prepared.has_moved = true;
  }
  double milliseconds = 0;
  for (size_t i = 0; i < tiles_.size(); ++i) {
    check_cancelled();
    const Tile& tile = *tiles_[i].tile;
    milliseconds += copier.finish();  // A load may take the place of what is being stored.
    if (outputs.progress && i > 0) report_progress(i, outputs);
    copier.load(tile, false);
    milliseconds += copier.finish();
    Runner& runner = runner_of(tiles_[i], stream, profile);

    if (i > 0) copier.store(*tiles_[i - 1].tile, true);
    if (i + 1 < tiles_.size()) copier.load(*tiles_[i + 1].tile, true);
    milliseconds += stream.time([&] { runner.launch(stream); });
    copier.store(tile, false);
  }
  return milliseconds + copier.finish();
}

}  // namespace keel::core
