// Keel's own matrix kernels, for cards of compute capability 9.0.
#pragma once

#include <functional>

#include "backend/cuda/modules.h"
#include "plan/backend.h"
#include "plan/problem.h"

namespace keel::core::cuda::hopper {

// One way to run a matrix step. It refers to the launch that it was made for.
struct Design {
  uint32_t id = 0;  // The same at every size of the step.
  std::string name;
  // In clocks, roughly, on a card with this many processors.
  std::function<double(int processors)> estimate;
  std::function<std::string()> text;
  std::function<Invocation()> invocation;  // With the addresses that the launch has then.
};
using Designs = std::vector<Design>;

inline bool is_hopper(const Device& device) {
  return Compiler(device.architecture, device.driver_version).has_warpgroups();
}

// Each is empty for a step that it has no kernel for.
Designs product_designs(const Device& device, const Launch& launch, const Problem& problem,
                        Precision precision);
Designs attention_designs(const Device& device, const Launch& launch, const Problem& problem);

}  // namespace keel::core::cuda::hopper
