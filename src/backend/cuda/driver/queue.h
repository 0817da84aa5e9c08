// A CUDA stream of Keel's own, with events to time its work. The device's context must be current.
#pragma once

#include "backend/cuda/driver/graph.h"

namespace keel::core::cuda {

Owned<CUstream> make_stream(const Device& device);
Owned<CUevent> make_event(const Device& device, unsigned flags);

class Queue {
 public:
  explicit Queue(const Device& device);

  CUstream stream() const { return stream_.get(); }
  // It returns soonest, as the driver usually spins.
  void wait() const;
  // It leaves the core to other threads.
  void sleep() const;
  // Launches and waits, and returns the milliseconds.
  double time(const Enqueue& work) const;
  // The milliseconds that `work` takes inside a graph. It runs many times, so it must not change
  // its own inputs.
  double measure(const Enqueue& work) const;

 private:
  const Device& device_;
  Owned<CUstream> stream_;
  Owned<CUevent> start_;
  Owned<CUevent> stop_;
  Owned<CUevent> alarm_;
};

}  // namespace keel::core::cuda
