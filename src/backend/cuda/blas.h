#pragma once

#include <memory>

#include "backend/cuda/routine.h"

namespace keel::core::cuda {

// cuBLASLt, for MatMul and pointwise Conv. The device's context must be current.
class Blas {
 public:
  // Loads the library, or throws `device_unavailable`.
  explicit Blas(const Device& device);
  static std::string version();
  // They must not outlive the device. Throws `device_unavailable` if the library cannot start.
  Routines routines(const Request& request);

 private:
  const Device& device_;
  std::shared_ptr<void> handle_;
};

}  // namespace keel::core::cuda
