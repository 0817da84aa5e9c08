// Compiles kernels at run time, with NVRTC. This needs no GPU, and any thread may call it.
#pragma once

#include <string>
#include <vector>

#include "backend/cuda/driver/card.h"
#include "backend/cuda/driver/kernel_source.h"

namespace keel::core::cuda {

struct Nvrtc;

struct Cubin {
  std::string symbol;  // The kernel's mangled name.
  std::string image;
};

class Compiler {
 public:
  // Takes the newest NVRTC that knows the card, and whose code the driver can load. Throws
  // `device_unavailable` if there is none.
  explicit Compiler(const Card& card, int driver_version = 13000);

  int version() const;  // 13000 for 13.0.
  // The card, less any instructions that this NVRTC is too old for.
  const Card& card() const { return card_; }
  // An older card's code for a newer GPU is that card's PTX, which the driver must still assemble.
  // If no NVRTC can make that, it is the same source, compiled straight to the GPU's own cubin.
  bool makes_ptx() const { return makes_ptx_; }
  // `resources` receives the assembler's report of registers and spills.
  Cubin compile(const KernelSource& source, std::string* resources = nullptr) const;
  // Everything besides the source that a cubin depends on.
  std::string identity() const;

 private:
  std::vector<std::string> options() const;

  Card card_;
  const Nvrtc* nvrtc_ = nullptr;
  bool makes_ptx_ = false;
};

}  // namespace keel::core::cuda
