// Plans the kernel launches for the opaque primitives: those, such as Sort, that are not loop
// nests.
#pragma once

#include <vector>

#include "backend/cuda/driver/kernel_source.h"
#include "backend/cuda/driver/launcher.h"
#include "plan/backend.h"

namespace keel::core::cuda {

// One kernel, launched once for each pass. Its source holds no size that can vary between runs.
struct OpaqueKernel {
  static OpaqueKernel of(const Launch& launch);
  // With null addresses, so only the source and the workspace are of use.
  static OpaqueKernel of(const Step& step, const Bindings& bindings);

  KernelSource source;
  std::vector<Invocation> passes;
  int64_t workspace_bytes = 0;
};

}  // namespace keel::core::cuda
