#include "backend/cuda/queue.h"

#include <algorithm>

namespace keel::core::cuda {
namespace {

Owned<CUevent> make_event(const Device& device) {
  CUevent event = nullptr;
  KEEL_CU(device.driver, cuEventCreate, &event, CU_EVENT_DEFAULT);
  return own(device, event, device.driver.cuEventDestroy);
}

void capture(const Driver& driver, CUstream stream, const std::vector<Work>& all) {
  std::vector<std::vector<CUgraphNode>> ends;
  for (const auto& [enqueue, after] : all) {
    std::vector<CUgraphNode> waits;
    for (const size_t earlier : after)
      waits.insert(waits.end(), ends[earlier].begin(), ends[earlier].end());
    KEEL_CU(driver, cuStreamUpdateCaptureDependencies, stream, waits.data(), nullptr, waits.size(),
            CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    enqueue(stream);
    CUstreamCaptureStatus status{};
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    KEEL_CU(driver, cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &nodes, &edges,
            &count);
    ends.emplace_back(nodes, nodes + count);
  }
  // A capture may only end when all its branches are joined.
  for (const Work& work : all)
    for (const size_t earlier : work.after) ends[earlier].clear();
  std::vector<CUgraphNode> loose;
  for (const auto& nodes : ends) loose.insert(loose.end(), nodes.begin(), nodes.end());
  KEEL_CU(driver, cuStreamUpdateCaptureDependencies, stream, loose.data(), nullptr, loose.size(),
          CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

}  // namespace

Queue::Queue(const Device& device)
    : device_(device), start_(make_event(device)), stop_(make_event(device)) {
  CUstream stream = nullptr;
  KEEL_CU(device.driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  stream_ = own(device, stream, device.driver.cuStreamDestroy);
}

void Queue::wait() const { KEEL_CU(device_.driver, cuStreamSynchronize, stream()); }

Owned<CUgraphExec> Queue::record(const std::vector<Work>& all) const {
  const Driver& driver = device_.driver;
  // The global mode would make calls fail in the host program's other threads.
  KEEL_CU(driver, cuStreamBeginCapture, stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  try {
    capture(driver, stream(), all);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph captured = nullptr;
  const CUresult ended = driver.cuStreamEndCapture(stream(), &captured);
  const Owned<CUgraph> graph = own(device_, captured, driver.cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  driver.check(ended, "cuStreamEndCapture");
  CUgraphExec ready = nullptr;
  KEEL_CU(driver, cuGraphInstantiateWithFlags, &ready, captured, 0);
  return own(device_, ready, driver.cuGraphExecDestroy);
}

double Queue::run(CUgraphExec graph) const {
  return run([&](CUstream on) { KEEL_CU(device_.driver, cuGraphLaunch, graph, on); });
}

double Queue::run(const Enqueue& work) const {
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
    std::vector<Work> chain{{work, {}}};
    while (chain.size() < repeats) chain.push_back({work, {chain.size() - 1}});
    const Owned<CUgraphExec> graph = record(chain);
    const double first = run(graph.get());
    return std::min(first, run(graph.get())) / static_cast<double>(repeats);
  };
  // Starting a graph takes longer than a small kernel does.
  const double once = best_of_two(1);
  if (once >= kEnoughMilliseconds) return once;
  return best_of_two(static_cast<size_t>(std::min(kEnoughMilliseconds / once + 1, kMostRepeats)));
}

}  // namespace keel::core::cuda
