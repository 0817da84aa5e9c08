#include "plan/host_backend.h"

#include <algorithm>
#include <chrono>

#include "base/fork.h"
#include "base/os.h"

namespace keel::core {
namespace {

// Kernels change only their own run's tensors, which a forked child's next run writes anew.
double milliseconds_of(const std::function<void()>& kernels) {
  const os::ForkScope forks(os::Forks::Allowed);
  const auto start = std::chrono::steady_clock::now();
  kernels();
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

class HostRunner final : public Runner {
 public:
  HostRunner(HostBackend& backend, const std::vector<Launch>& launches) {
    for (const Launch& launch : launches) {
      check_cancelled();
      kernels_.push_back(backend.kernel_for(launch));
    }
  }

  double run() override {
    return milliseconds_of([&] {
      for (const HostBackend::Kernel& kernel : kernels_) {
        check_cancelled();
        kernel.run();
      }
    });
  }

  std::vector<KernelTime> profile() override {
    std::vector<KernelTime> times;
    times.reserve(kernels_.size());
    for (const auto& [name, run] : kernels_) times.push_back({name, milliseconds_of(run)});
    return times;
  }

 private:
  std::vector<HostBackend::Kernel> kernels_;
};

class HostStream final : public Stream {
 public:
  explicit HostStream(HostBackend& backend) : backend_(backend) {}

  void begin_copy(const Transfer& transfer) override {
    const auto& [to, from, bytes, count, to_pitch, from_pitch] = transfer;
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(from + i * from_pitch, bytes, to + i * to_pitch);
  }
  void end_copies() override {}
  std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches, std::byte*) override {
    return std::make_unique<HostRunner>(backend_, launches);
  }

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
