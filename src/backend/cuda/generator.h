// Generated kernels, each written once. One thread at a time may call this.
#pragma once

#include <map>

#include "backend/cuda/kernel_source.h"
#include "backend/cuda/modules.h"

namespace keel::core::cuda {

// A loop nest and its memory.
struct Job {
  const LoopNest* nest = nullptr;
  const Bindings* bindings = nullptr;
  Signature signature;
  std::vector<std::byte*> inputs;
  std::byte* output = nullptr;
  // A fault lowers the word to `first_fault` plus its slot.
  std::byte* fault_word = nullptr;
  uint32_t first_fault = 0;
};

class Generator {
 public:
  Invocation invocation_of(const Job& job);

 private:
  std::map<Fingerprint, KernelSource> sources_;
};

}  // namespace keel::core::cuda
