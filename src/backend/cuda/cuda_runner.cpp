#include "backend/cuda/cuda_runner.h"

namespace keel::core::cuda {
namespace {

Faults faults_of(const std::vector<Launch>& launches) {
  std::vector<Fault> all;
  for (const Launch& launch : launches)
    all.insert(all.end(), launch.step->nest.faults.begin(), launch.step->nest.faults.end());
  return all.empty() ? nullptr : std::make_shared<const std::vector<Fault>>(std::move(all));
}

class CudaRunner final : public Runner {
 public:
  CudaRunner(Shared& shared, const Queue& queue, const std::vector<Launch>& launches,
             std::byte* fault_word)
      : shared_(shared),
        launches_(launches),
        fault_word_(address_of(fault_word)),
        faults_(faults_of(launches)) {
    const std::scoped_lock lock(shared.choosing);
    kernels_ = shared.chooser.choose(launches_, fault_word, queue);
  }

  void launch(Stream& given) override {
    auto& stream = static_cast<CudaStream&>(given);
    const Device::Current current(shared_.device);
    if (faults_)
      KEEL_CU(shared_.device.driver, cuMemsetD32Async, fault_word_, kNoFault, 1, stream.target());
    launch_kernels(stream);
    if (faults_) stream.log_faults(fault_word_, faults_);
  }

  void warm_up(Stream& given) override {
    auto& stream = static_cast<CudaStream&>(given);
    const Device::Current current(shared_.device);
    for (int launches = 0; launches < 2; ++launches) launch_kernels(stream);
    stream.wait();
  }

  void rebind(const std::vector<Launch>& launches, Stream& given) override {
    const Queue& queue = static_cast<CudaStream&>(given).own();
    const Device::Current current(shared_.device);
    const std::scoped_lock lock(shared_.choosing);
    for (size_t i = 0; i < launches.size(); ++i) {
      if (launches[i].has_addresses_of(launches_[i])) continue;
      launches_[i] = launches[i];
      kernels_[i].enqueue = kernels_[i].bind();
      if (graph_ && !graph_->update(i, kernels_[i].enqueue, queue.stream())) graph_.reset();
    }
  }

  std::vector<KernelTime> profile(Stream& given) override {
    const Queue& queue = static_cast<CudaStream&>(given).own();
    const Device::Current current(shared_.device);
    const std::scoped_lock lock(shared_.choosing);
    std::vector<KernelTime> times;
    times.reserve(kernels_.size());
    for (const Kernel& kernel : kernels_)
      times.push_back({kernel.name, queue.measure(kernel.enqueue)});
    return times;
  }

 private:
  std::vector<Work> work() const {
    std::vector<Work> all;
    all.reserve(launches_.size());
    for (const Launch& launch : launches_)
      all.push_back({kernels_[all.size()].enqueue, launch.after});
    return all;
  }

  // Sizes that the data decide seldom come again, so only a second launch is worth a graph. A
  // single kernel starts sooner without one.
  void launch_kernels(CudaStream& stream) {
    if (!graph_ || stream.is_captured()) {
      const std::scoped_lock lock(shared_.choosing);
      if (stream.is_captured()) {
        add_to_capture(shared_.device, stream.target(), work());
        return;
      }
      if (!has_launched_ || kernels_.size() <= 1) {
        for (size_t i = 0; i < kernels_.size(); ++i)
          blaming(launches_[i], stream.own(), [&] { kernels_[i].enqueue(stream.target()); });
        has_launched_ = true;
        return;
      }
      graph_.emplace(shared_.device, stream.own().stream(), work());
    }
    graph_->launch(stream.target());
  }

  Shared& shared_;
  std::vector<Launch> launches_;  // The kernels read their addresses here when they are bound.
  CUdeviceptr fault_word_;
  Faults faults_;                // Null if there can be none.
  std::vector<Kernel> kernels_;  // They keep the graph's code loaded.
  bool has_launched_ = false;
  std::optional<CudaGraph> graph_;
};

}  // namespace

std::unique_ptr<Runner> make_cuda_runner(Shared& shared, const Queue& queue,
                                         const std::vector<Launch>& launches,
                                         std::byte* fault_word) {
  return std::make_unique<CudaRunner>(shared, queue, launches, fault_word);
}

}  // namespace keel::core::cuda
