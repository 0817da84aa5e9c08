#include "runtime/plan_runner.h"

#include <chrono>

#include "base/os.h"

namespace keel::core {
namespace {

void add_to(Profile& profile, Runner& runner, const Plan& plan) {
  auto task = plan.tasks.begin();
  for (const KernelTime& time : runner.profile()) {
    const Step& step = *task++->step;
    const auto [total, is_new] = profile.try_emplace(step.value, time, step.origins);
    if (!is_new) total->second.time.milliseconds += time.milliseconds;
  }
}

}  // namespace

PlanRunner::PlanRunner(const Schedule& schedule, RunPlan plan, Stream& stream)
    : schedule_(schedule), plan_(std::move(plan)), stream_(stream) {}

void PlanRunner::use(Memory memory) {
  if (memory != memory_) runners_.clear();
  memory_ = std::move(memory);
}

double PlanRunner::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       Profile* profile) {
  if (plan_.parked_bytes > 0 && !parking_) parking_ = os::allocate_zeroed(plan_.parked_bytes);
  double milliseconds = 0;
  size_t index = 0;
  for (const Sweep& sweep : plan_.sweeps)
    for (const auto& [loads, plan, stores] : sweep.tiles) {
      check_cancelled();
      milliseconds += copy(loads, plan, inputs, true);
      if (index == runners_.size())
        runners_.push_back(stream_.prepare(
            plan.launches(schedule_, memory_.weights, memory_.arena, memory_.outside),
            memory_.arena + Plan::kReserved.offset));
      Runner& runner = *runners_[index++];
      if (profile) add_to(*profile, runner, plan);
      milliseconds += runner.run();
      milliseconds += copy(stores, plan, outputs, false);
    }
  return milliseconds;
}

double PlanRunner::copy(const std::vector<Copy>& copies, const Plan& plan,
                        std::span<const Tensor> ports, bool to_device) const {
  using Clock = std::chrono::steady_clock;
  Clock::duration parking{};
  for (const Copy& each : copies) {
    const bool parks = each.array == Copy::Array::Parking;
    if (!parks && ports.empty()) continue;
    const Clock::time_point start = Clock::now();
    for (int64_t i = 0; i < each.count; ++i) {
      std::byte* host = (parks ? parking_.get() : ports[each.port].data()) + each.on_host.offset +
                        i * each.on_host.pitch;
      std::byte* device = memory_.arena + plan.buffers[each.buffer].offset + each.on_device.offset +
                          i * each.on_device.pitch;
      if (to_device)
        stream_.upload(device, host, each.bytes);
      else
        stream_.download(host, device, each.bytes);
    }
    if (parks) parking += Clock::now() - start;
  }
  return std::chrono::duration<double, std::milli>(parking).count();
}

}  // namespace keel::core
