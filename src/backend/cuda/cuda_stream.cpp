#include "backend/cuda/cuda_stream.h"

#include "backend/cuda/transfers.h"

namespace keel::core::cuda {
namespace {

constexpr uint32_t kNoFault = ~uint32_t{0};

class CudaRunner final : public Runner {
 public:
  CudaRunner(Shared& shared, const Queue& queue, const std::vector<Launch>& launches,
             std::byte* fault_word)
      : shared_(shared), queue_(queue), launches_(launches), fault_word_(address_of(fault_word)) {
    const std::scoped_lock lock(shared.choosing);
    kernels_ = shared.chooser.choose(launches, fault_word, queue);
    for (const Launch& launch : launches) {
      const std::vector<Fault>& own = launch.step->nest.faults;
      faults_.insert(faults_.end(), own.begin(), own.end());
    }
  }

  double run() override {
    const Device::Current current(shared_.device);
    if (faults_.empty()) return launch_all();
    const Driver& driver = shared_.device.driver;
    KEEL_CU(driver, cuMemsetD32Async, fault_word_, kNoFault, 1, queue_.stream());
    const double milliseconds = launch_all();
    KEEL_CU(driver, cuMemcpyDtoHAsync, &first_fault_, fault_word_, sizeof first_fault_,
            queue_.stream());
    queue_.wait();
    if (first_fault_ != kNoFault) faults_.at(first_fault_).raise();
    return milliseconds;
  }

  std::vector<KernelTime> profile() override {
    const Device::Current current(shared_.device);
    const std::scoped_lock lock(shared_.choosing);
    std::vector<KernelTime> times;
    times.reserve(kernels_.size());
    for (const auto& [name, enqueue] : kernels_) times.push_back({name, queue_.measure(enqueue)});
    return times;
  }

 private:
  // Sizes that the data decide seldom come again, so only a second run is worth a graph.
  double launch_all() {
    if (!has_run_) {
      const double milliseconds = queue_.run([&](CUstream stream) {
        const std::scoped_lock lock(shared_.choosing);
        for (size_t i = 0; i < kernels_.size(); ++i)
          blaming(launches_[i], queue_, [&] { kernels_[i].enqueue(stream); });
      });
      has_run_ = true;
      return milliseconds;
    }
    if (!graph_) {
      const std::scoped_lock lock(shared_.choosing);
      std::vector<Work> all;
      all.reserve(launches_.size());
      for (const Launch& launch : launches_)
        all.push_back({kernels_[all.size()].enqueue, launch.after});
      graph_ = queue_.record(all);
    }
    return queue_.run(graph_.get());
  }

  Shared& shared_;
  const Queue& queue_;
  std::vector<Launch> launches_;
  bool has_run_ = false;
  CUdeviceptr fault_word_;
  uint32_t first_fault_ = kNoFault;
  std::vector<Fault> faults_;
  std::vector<Kernel> kernels_;  // They keep the graph's code loaded.
  Owned<CUgraphExec> graph_;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(Shared& shared)
      : shared_(shared), queue_(shared.device), copier_(shared.device) {}

  void begin_copy(const Transfer& transfer) override { copier_.begin(transfer); }
  void end_copies() override { copier_.end(); }

  std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches,
                                  std::byte* fault_word) override {
    const Device::Current current(shared_.device);
    return std::make_unique<CudaRunner>(shared_, queue_, launches, fault_word);
  }

 private:
  Shared& shared_;
  Queue queue_;
  Copier copier_;
};

}  // namespace

Shared::Shared(const Driver& driver, int ordinal, Precision precision)
    : device(driver, ordinal, /*measures_context=*/true), chooser(device, precision) {}

std::unique_ptr<Stream> open_cuda_stream(Shared& shared) {
  const Device::Current current(shared.device);
  return std::make_unique<CudaStream>(shared);
}

}  // namespace keel::core::cuda
