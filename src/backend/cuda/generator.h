// Generated kernels: written, compiled and loaded once each. One thread at a time may call this,
// with the device's context current.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "backend/cuda/kernel_source.h"
#include "backend/cuda/queue.h"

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
  // Loads NVRTC, or throws `device_unavailable`.
  explicit Generator(const Device& device);

  std::string text_of(const Job& job);
  // Compiles on all cores what `bind` would compile one by one.
  void warm(const std::set<std::string>& wanted);
  Enqueue bind(const Job& job);
  // Every argument of the program's kernel is at most 64 bits wide.
  Enqueue bind(const std::string& text, int64_t blocks, int threads, std::vector<uint64_t> words);

 private:
  struct Function {
    Owned<CUmodule> module;
    CUfunction entry = nullptr;
  };

  const KernelSource& source_of(const Job& job);
  void load(const std::string& text, const std::string& cubin);

  const Device& device_;
  std::map<Fingerprint, KernelSource> sources_;
  std::map<std::string, std::shared_ptr<Function>> functions_;  // By their text.
};

}  // namespace keel::core::cuda
