// Generated kernels, each written once. One thread at a time may call this.
#pragma once

#include "backend/cuda/kernel_source.h"
#include "backend/cuda/modules.h"
#include "base/lru_cache.h"
#include "plan/backend.h"

namespace keel::core::cuda {

// A loop nest, at the sizes of a launch.
struct Job {
  const LoopNest* nest = nullptr;
  const Launch* launch = nullptr;
  bool is_in_place = false;  // The launch's output is one more input, the last.
  // A fault lowers the word to `first_fault` plus its slot.
  std::byte* fault_word = nullptr;
  uint32_t first_fault = 0;
};

struct Generated {
  std::string text;
  std::function<Invocation()> invocation;  // With the addresses that the launch has then.
};

class Generator {
 public:
  Generated generate(const Job& job);

 private:
  LruCache<Fingerprint, KernelSource> sources_{4096};
};

}  // namespace keel::core::cuda
