#pragma once

#include <map>
#include <memory>

#include "backend/cuda/routine.h"

namespace keel::core::cuda {

// cuDNN, for Conv and Attention. One thread at a time may call it and its routines, with the
// device's context current.
class Dnn {
 public:
  // Loads the library, or throws `device_unavailable`.
  explicit Dnn(const Device& device);
  static std::string version();
  // They must not outlive the device. Throws `device_unavailable` if the library cannot start.
  Routines routines(const Request& request, Finish finish);

 private:
  const Device& device_;
  std::shared_ptr<void> handle_;
  // So that a new length compiles nothing: one cache for each form of attention.
  std::map<Extents, std::shared_ptr<void>> attention_kernels_;
};

}  // namespace keel::core::cuda
