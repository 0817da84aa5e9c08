#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "backend/cuda/driver/fault_log.h"
#include "backend/cuda/kernel_selector.h"

namespace keel::core::cuda {

// What the streams of one backend share.
struct BackendState {
  BackendState(const Driver& driver, int ordinal, Precision precision);

  Device device;
  std::mutex selector_mutex;  // Held to select, bind or capture kernels, but not to launch a graph.
  KernelSelector selector;
  // Held by a stream that spins while it waits. Any other then sleeps: the GPU has work for the
  // time that it takes to wake, and the cores are needed to prepare more.
  std::mutex spinning;
};

class CudaStream final : public Stream {
 public:
  // The device's context must be current.
  explicit CudaStream(BackendState& state);
  ~CudaStream() override;

  std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches,
                                  std::byte* fault_word) override;
  void copy(const Transfer& transfer) override;
  void wait() override;
  void abandon() noexcept override;
  double time(const std::function<void()>& work) override;
  void begin_copy(const Transfer& transfer, Direction direction) override;
  void end_copies() override;
  std::shared_ptr<Fence> enqueue_on(void* callers, const Fence* after,
                                    const std::function<void()>& work) override;

  // The rest are for runners.
  const Queue& own() const { return queue_; }
  // The stream for the next piece of work: its own, or within `enqueue_on` the caller's.
  CUstream target();
  bool is_captured() const { return callers_ && is_captured_; }
  void log_faults(CUdeviceptr word, const Faults& faults);

 private:
  class Event;

  BackendState& state_;
  const Device& device_;
  Queue queue_;
  bool is_busy_ = false;
  struct CopyQueue {
    Owned<CUstream> stream;  // Made for the first tiled run.
    bool is_busy = false;
  };
  std::array<CopyQueue, 2> copies_;  // By Direction.
  FaultLog faults_;

  std::optional<CUstream> callers_;
  bool is_captured_ = false;
  // Recorded after the last enqueued run. Each run follows the one before, so one event is enough.
  std::shared_ptr<Event> enqueued_;
  bool has_enqueued_ = false;   // Since the last wait.
  size_t enqueued_faults_ = 0;  // How many of the log's entries are of those runs.
};

}  // namespace keel::core::cuda
