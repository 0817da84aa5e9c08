// A loop nest as a CUDA kernel. The source holds no symbol's value, so it serves every input size.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/driver/kernel_source.h"
#include "plan/loop_nest.h"

namespace keel::core::cuda {

constexpr const char* kNestKernelName = "keel_loop_nest";

struct Signature {
  std::vector<DType> inputs;
  DType output = DType::F32;
  bool in_place = false;                 // An input is the output itself.
  std::map<int, int64_t> count_entries;  // In the count table, of each held count by its symbol.
  std::optional<int64_t> status_entry;   // The kernel does nothing unless this entry is 0.
  std::vector<bool> is_weight;           // By input: whether no kernel writes it.

  bool reads_counts() const { return !count_entries.empty() || status_entry; }
};

// The kernel's arguments are its inputs, its output, the fault word, the number of its first fault,
// whether it runs in reverse, the count table if it reads that, and `parameters` as 64-bit
// integers. It has a grid-stride loop, so any number of blocks will do.
struct NestKernel {
  NestKernel(const LoopNest& nest, const Signature& signature);

  bool indices_fit_32_bits(const Bindings& bindings) const;
  // With 32-bit indices if these sizes allow it, and otherwise with 64-bit ones.
  KernelSource source_for(const Bindings& bindings) const;

  std::string function;
  std::vector<Dim> parameters;
  std::vector<Dim> indices;
  std::map<int, int64_t> count_entries;
  int64_t loads = 0;  // Of one thread, roughly.
  int threads = 0;    // In a block.
  Dim blocks;         // With this many, each goes through the grid-stride loop once.
};

// What must come before a NestKernel's `function`.
std::string nest_preamble(bool indices_fit_32_bits);

// Equal for nests that give the same source.
Fingerprint fingerprint_of(const LoopNest& nest, const Signature& signature);

}  // namespace keel::core::cuda
