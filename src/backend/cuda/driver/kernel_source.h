#pragma once

#include <string>

#include "graph/dim.h"

namespace keel::core::cuda {

// What NVRTC compiles: a translation unit with one kernel. It may include the files of kernels/.
struct KernelSource {
  std::string entry;  // The kernel's name in C++, with any template arguments.
  std::string text;

  // Of all that NVRTC reads, so it changes when any embedded file does.
  Fingerprint fingerprint() const;
  // With the files that the text includes directly. It is a rough measure of the time to compile.
  size_t bytes() const;
  auto operator<=>(const KernelSource&) const = default;
};

}  // namespace keel::core::cuda
