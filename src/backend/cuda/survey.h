// What this machine has for the CUDA backend, also where that is not enough.
#pragma once

#include <string>
#include <vector>

namespace keel::core::cuda {

struct Finding {
  std::string name;     // "driver", "cuda:0", "nvrtc", "cublas" or "cudnn".
  std::string found;    // A version, or a card.
  std::string problem;  // Empty if it is usable.
};

// The libraries are only looked for if there is a usable GPU.
std::vector<Finding> survey();

}  // namespace keel::core::cuda
