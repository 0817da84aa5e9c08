#pragma once

#include <gtest/gtest.h>

#include <sstream>
#include <vector>

#include "backend/cuda/driver/nvrtc.h"
#include "platform/os.h"

namespace keel::core::test {

// KEEL_NVRTC_TARGETS, such as "11:60 12:90", lists major versions of NVRTC and architectures to
// take in place of the newest with the usual one. "none" is an empty list.
inline std::vector<cuda::Compiler> compilers_for(int usual_architecture) {
  const std::optional<std::string> asked = os::environment("KEEL_NVRTC_TARGETS");
  if (!asked) return {cuda::Compiler(cuda::Card::of_architecture(usual_architecture))};
  std::vector<cuda::Compiler> compilers;
  std::istringstream targets(*asked);
  char colon = 0;
  for (int major = 0, architecture = 0; targets >> major >> colon >> architecture;) {
    compilers.emplace_back(cuda::Card::of_architecture(architecture), major * 1000);
    EXPECT_EQ(compilers.back().version() / 1000, major);
  }
  return compilers;
}

}  // namespace keel::core::test
