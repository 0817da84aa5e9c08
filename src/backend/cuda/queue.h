// A CUDA stream, and the graphs that are recorded from it. The device's context must be current.
#pragma once

#include <functional>
#include <vector>

#include "backend/cuda/driver.h"

namespace keel::core::cuda {

// Puts kernels on a stream.
using Enqueue = std::function<void(CUstream)>;

struct Work {
  Enqueue enqueue;
  std::vector<size_t> after;  // Earlier entries of its list.
};

class Queue {
 public:
  explicit Queue(const Device& device);

  CUstream stream() const { return stream_.get(); }
  void wait() const;
  // One graph, in which work that need not wait runs side by side.
  Owned<CUgraphExec> record(const std::vector<Work>& all) const;
  // Each launches and waits, and returns the milliseconds.
  double run(const Enqueue& work) const;
  double run(CUgraphExec graph) const;
  // The milliseconds that work takes within a graph. It must not change its own inputs.
  double measure(const Enqueue& work) const;

 private:
  const Device& device_;
  Owned<CUstream> stream_;
  Owned<CUevent> start_;
  Owned<CUevent> stop_;
};

}  // namespace keel::core::cuda
