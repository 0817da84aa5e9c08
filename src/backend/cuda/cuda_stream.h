#pragma once

#include <memory>
#include <mutex>

#include "backend/cuda/chooser.h"

namespace keel::core::cuda {

// What the streams of one backend share.
struct Shared {
  Shared(const Driver& driver, int ordinal, Precision precision);

  Device device;
  std::mutex choosing;  // Held to choose kernels or to record them, but not to run a graph.
  Chooser chooser;
};

std::unique_ptr<Stream> open_cuda_stream(Shared& shared);

}  // namespace keel::core::cuda
