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
  CudaRunner(BackendState& state, const Queue& queue, const std::vector<Launch>& launches,
             std::byte* fault_word)
      : state_(state),
        launches_(launches),
        fault_word_(address_of(fault_word)),
        faults_(faults_of(launches)) {
    const std::scoped_lock lock(state.selector_mutex);
    kernels_ = state.selector.select(launches_, fault_word, queue);
  }

  void launch(Stream& given) override {
    auto& stream = static_cast<CudaStream&>(given);
    const Device::Current current(state_.device);
    if (faults_)
      KEEL_CU(state_.device.driver, cuMemsetD32Async, fault_word_, kNoFault, 1, stream.target());
    launch_kernels(stream);
    if (faults_) stream.log_faults(fault_word_, faults_);
  }

  void warm_up(Stream& given) override {
    auto& stream = static_cast<CudaStream&>(given);
    const Device::Current current(state_.device);
    for (int launches = 0; launches < 2; ++launches) launch_kernels(stream);
    stream.wait();
  }

  void rebind(const std::vector<Launch>& launches, Stream& given) override {
    const Queue& queue = static_cast<CudaStream&>(given).own();
    const Device::Current current(state_.device);
    const std::scoped_lock lock(state_.selector_mutex);
    for (size_t i = 0; i < launches.size(); ++i) {
      if (launches[i].has_addresses_of(launches_[i])) continue;
      launches_[i] = launches[i];
      kernels_[i].enqueue = kernels_[i].bind();
      if (graph_ && !graph_->update(i, kernels_[i].enqueue, queue.stream())) graph_.reset();
    }
  }

  std::vector<KernelTime> profile(Stream& given) override {
    const Queue& queue = static_cast<CudaStream&>(given).own();
    const Device::Current current(state_.device);
    const std::scoped_lock lock(state_.selector_mutex);
    std::vector<KernelTime> times;
    times.reserve(kernels_.size());
    for (const Kernel& kernel : kernels_)
      times.push_back({kernel.name, queue.measure(kernel.enqueue)});
    return times;
  }

 private:
  std::vector<GraphEntry> graph_entries() const {
    std::vector<GraphEntry> all;
    all.reserve(launches_.size());
    for (const Launch& launch : launches_)
      all.push_back({kernels_[all.size()].enqueue, launch.after});
    return all;
  }

  // A CUDA graph is built only at the second launch, because data-dependent sizes seldom repeat. A
  // single kernel starts sooner without a graph.
  void launch_kernels(CudaStream& stream) {
    if (!graph_ || stream.is_captured()) {
      const std::scoped_lock lock(state_.selector_mutex);
      if (stream.is_captured()) {
        add_to_capture(state_.device, stream.target(), graph_entries());
        return;
      }
      if (!has_launched_ || kernels_.size() <= 1) {
        for (size_t i = 0; i < kernels_.size(); ++i)
          with_node_in_errors(launches_[i], stream.own(),
                              [&] { kernels_[i].enqueue(stream.target()); });
        has_launched_ = true;
        return;
      }
      graph_.emplace(state_.device, stream.own().stream(), graph_entries());
    }
    graph_->launch(stream.target());
  }

  BackendState& state_;
  std::vector<Launch> launches_;  // The kernels read their addresses here when they are bound.
  CUdeviceptr fault_word_;
  Faults faults_;                // Null if there can be none.
  std::vector<Kernel> kernels_;  // They keep the graph's code loaded.
  bool has_launched_ = false;
  std::optional<CudaGraph> graph_;
};

}  // namespace

std::unique_ptr<Runner> make_cuda_runner(BackendState& state, const Queue& queue,
                                         const std::vector<Launch>& launches,
                                         std::byte* fault_word) {
  return std::make_unique<CudaRunner>(state, queue, launches, fault_word);
}

}  // namespace keel::core::cuda
