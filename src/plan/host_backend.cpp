#include "plan/host_backend.h"

#include <algorithm>
#include <chrono>

#include "platform/fork.h"
#include "platform/os.h"

namespace keel::core {
namespace {

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

void run_reference(const Launch& launch) {
  const Step& step = *launch.step;
  Bindings bindings = *launch.bindings;
  for (const auto& [symbol, input] : step.counts)
    bindings.symbols[symbol] =
        load(launch.inputs[input], DType::I64, bindings(step.inputs[input].offset)).integer();
  Operands io{bindings, {}, step.output.view(launch.output, bindings)};
  for (size_t i = 0; i < step.node->inputs.size(); ++i)
    io.in.push_back(step.inputs[i].view(launch.inputs[i], bindings));
  try {
    step.node->op->reference(io);
  } catch (const Error& error) {
    throw error.at(step.node->blame());
  }
}

// Kernels change only their own run's tensors, which a forked child's next run writes anew. So
// another thread may fork while they run.
class HostRunner final : public Runner {
 public:
  HostRunner(HostBackend& backend, const std::vector<Launch>& launches)
      : backend_(backend), launches_(launches) {
    for (const Launch& launch : launches) {
      check_cancelled();
      kernels_.push_back(backend.kernel_for(launch));
    }
  }

  void launch(Stream&) override {
    const os::ForkScope forks(os::Forks::Allowed);
    for (const HostBackend::Kernel& kernel : kernels_) {
      check_cancelled();
      kernel.run();
    }
  }

  void rebind(const std::vector<Launch>& launches, Stream&) override {
    for (size_t i = 0; i < launches.size(); ++i) {
      if (launches[i].has_addresses_of(launches_[i])) continue;
      kernels_[i] = backend_.kernel_for(launches[i]);
      launches_[i] = launches[i];
    }
  }

  std::vector<KernelTime> profile(Stream&) override {
    std::vector<KernelTime> times;
    times.reserve(kernels_.size());
    const os::ForkScope forks(os::Forks::Allowed);
    for (const auto& [name, run] : kernels_) times.push_back({name, milliseconds_of(run)});
    return times;
  }

 private:
  HostBackend& backend_;
  std::vector<Launch> launches_;
  std::vector<HostBackend::Kernel> kernels_;
};

class HostStream final : public Stream {
 public:
  explicit HostStream(HostBackend& backend) : backend_(backend) {}

  std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches, std::byte*) override {
    return std::make_unique<HostRunner>(backend_, launches);
  }
  void copy(const Transfer& transfer) override {
    const auto& [to, from, bytes, count, to_pitch, from_pitch] = transfer;
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(from + i * from_pitch, bytes, to + i * to_pitch);
  }
  double time(const std::function<void()>& work) override { return milliseconds_of(work); }

 private:
  HostBackend& backend_;
};

}  // namespace

HostBackend::Kernel HostBackend::reference_kernel(const Launch& launch) {
  return {launch.step->node->op->name(), [launch] { run_reference(launch); }};
}

std::byte* HostBackend::allocate(int64_t bytes) {
  return static_cast<std::byte*>(os::map_pages(bytes));
}

void HostBackend::release(std::byte* memory, int64_t bytes) noexcept {
  os::unmap_pages(memory, bytes);
}

std::unique_ptr<Stream> HostBackend::open_stream() { return std::make_unique<HostStream>(*this); }

}  // namespace keel::core
