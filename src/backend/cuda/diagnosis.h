// Reports which parts of CUDA this machine has, and what is wrong with any that cannot be used.
#pragma once

#include <string>
#include <vector>

namespace keel::core::cuda {

struct Finding {
  std::string name;     // "driver", "cuda:0", "nvrtc", "cublas" or "cudnn".
  std::string found;    // A version, or a card.
  std::string problem;  // Empty if it is usable.
  std::string advice;   // What to install, unless the problem says so.
};

// The libraries are only looked for if there is a usable GPU.
std::vector<Finding> diagnose();

// Whether NVIDIA's driver is installed, usable or not. Neither this nor the next starts CUDA.
bool has_driver();
// Throws `device_unavailable` if the driver, its cards or NVRTC are sure to be refused.
void require_likely_gpu();

}  // namespace keel::core::cuda
