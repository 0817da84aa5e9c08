// How the opaque primitives run on the GPU.
#pragma once

#include <string>
#include <vector>

#include "plan/backend.h"

namespace keel::core::cuda {

// Launches of one kernel, one after another. Its text does not depend on any size.
struct OpaqueKernel {
  struct Pass {
    int64_t blocks = 0;
    std::vector<uint64_t> arguments;
  };

  static OpaqueKernel of(const Launch& launch);
  // Only to learn the text and the workspace.
  static OpaqueKernel of(const Step& step, const Bindings& bindings);

  std::string text;
  int threads = 0;
  std::vector<Pass> passes;
  int64_t workspace_bytes = 0;
};

}  // namespace keel::core::cuda
