// A loop nest as a CUDA kernel. The source holds no symbol's value, so it serves every input size.
#pragma once

#include <string>
#include <vector>

#include "plan/loop_nest.h"

namespace keel::core::cuda {

constexpr const char* kKernelName = "keel_kernel";

struct Signature {
  std::vector<DType> inputs;
  DType output = DType::F32;
  bool in_place = false;  // An input is the output itself.
};

// The kernel takes its inputs, its output, the fault word, the number that its first fault puts
// there, and `parameters` as 64-bit integers. Any number of blocks does all the work.
struct KernelSource {
  KernelSource(const LoopNest& nest, const Signature& signature);

  // Whether 32 bits hold every index at these sizes.
  bool is_narrow(const Bindings& bindings) const;

  std::string function;
  std::vector<Dim> parameters;
  std::vector<Dim> indices;
  int threads = 0;  // In a block.
  Dim blocks;       // That each have one turn of work.
};

// A whole program, whose indices have 32 bits if it is narrow.
std::string with_prelude(const std::string& function, bool narrow);

// Equal for nests that give the same source.
Fingerprint fingerprint_of(const LoopNest& nest, const Signature& signature);

}  // namespace keel::core::cuda
