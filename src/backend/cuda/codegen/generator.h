// Turns a loop nest into a kernel for one launch. One thread at a time may call this.
#pragma once

#include "backend/cuda/codegen/nest_kernel.h"
#include "backend/cuda/driver/modules.h"
#include "base/lru_cache.h"
#include "plan/backend.h"

namespace keel::core::cuda {

// A loop nest, with the sizes and the memory of a launch.
struct NestLaunch {
  const LoopNest& nest;
  const Launch& launch;
  bool is_in_place = false;  // The nest reads the launch's output as one more input, the last.
  // A failed check lowers this word to `first_fault` plus the check's number within the nest.
  std::byte* fault_word = nullptr;
  uint32_t first_fault = 0;
  bool is_reversed = false;  // See `block_index` in kernels/prelude.cuh.
};

class Generator {
 public:
  explicit Generator(Modules& modules) : modules_(modules) {}

  KernelSource source_of(const NestLaunch& work);
  // The result refers to the launch, but not to the nest.
  Binder load(const NestLaunch& work);

 private:
  const NestKernel& kernel_of(const NestLaunch& work);

  Modules& modules_;
  LruCache<Fingerprint, NestKernel> kernels_{4096};
};

}  // namespace keel::core::cuda
