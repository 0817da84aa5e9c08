#include "backend/cuda/driver/queue.h"

#include <algorithm>

namespace keel::core::cuda {

Owned<CUstream> make_stream(const Device& device) {
  CUstream stream = nullptr;
  KEEL_CU(device.driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return own(device, stream, device.driver.cuStreamDestroy);
}

Owned<CUevent> make_event(const Device& device, unsigned flags) {
  CUevent event = nullptr;
  KEEL_CU(device.driver, cuEventCreate, &event, flags);
  return own(device, event, device.driver.cuEventDestroy);
}

Queue::Queue(const Device& device)
    : device_(device),
      stream_(make_stream(device)),
      start_(make_event(device, CU_EVENT_DEFAULT)),
      stop_(make_event(device, CU_EVENT_DEFAULT)),
      alarm_(make_event(device, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {}

void Queue::wait() const { KEEL_CU(device_.driver, cuStreamSynchronize, stream()); }

void Queue::sleep() const {
  KEEL_CU(device_.driver, cuEventRecord, alarm_.get(), stream());
  KEEL_CU(device_.driver, cuEventSynchronize, alarm_.get());
}

double Queue::time(const Enqueue& work) const {
  const Driver& driver = device_.driver;
  KEEL_CU(driver, cuEventRecord, start_.get(), stream());
  work(stream());
  KEEL_CU(driver, cuEventRecord, stop_.get(), stream());
  wait();
  float milliseconds = 0;
  KEEL_CU(driver, cuEventElapsedTime, &milliseconds, start_.get(), stop_.get());
  return milliseconds;
}

double Queue::measure(const Enqueue& work) const {
  constexpr double kEnoughMilliseconds = 0.5;
  constexpr double kMostRepeats = 20;
  const auto best_of_two = [&](size_t repeats) {
    std::vector<GraphEntry> chain{{work, {}}};
    while (chain.size() < repeats) chain.push_back({work, {chain.size() - 1}});
    const CudaGraph graph(device_, stream(), chain);
    const Enqueue launch = [&](CUstream on) { graph.launch(on); };
    const double first = time(launch);
    return std::min(first, time(launch)) / static_cast<double>(repeats);
  };
  // Launching a graph takes longer than a small kernel does, so that is timed as a chain of copies.
  const double once = best_of_two(1);
  if (once >= kEnoughMilliseconds) return once;
  return best_of_two(static_cast<size_t>(std::min(kEnoughMilliseconds / once + 1, kMostRepeats)));
}

}  // namespace keel::core::cuda
