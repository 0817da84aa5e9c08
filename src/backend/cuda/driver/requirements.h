// What Keel needs of a card and its driver, and what to install for them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/error.h"

namespace keel::core::cuda {

struct CardAndDriver {
  int architecture = 0;    // 90 for compute capability 9.0.
  int driver_version = 0;  // 13000 for CUDA 13.0.

  // The newest CUDA, from 11 to 13, that supports the card and runs on the driver.
  int toolkit() const {
    return std::clamp(driver_version / 1000, 11, architecture >= 75 ? 13 : 12);
  }
  // Throws `device_unavailable`, with what would help, if the card or the driver is too old.
  void check() const;
  // Advice for the user, as a sentence.
  std::string how_to_install_nvrtc() const;

  // Calls `load`. If that throws `device_unavailable`, this appends how to install NVRTC.
  template <typename Load>
  auto with_install_advice(const Load& load) const {
    try {
      return load();
    } catch (const Error& error) {
      if (error.code() != Code::DeviceUnavailable) throw;
      fail(Code::DeviceUnavailable, "{}. {}", error.what(), how_to_install_nvrtc());
    }
  }
};

// The error message for a driver that finds no GPU, with the likely cause or remedy.
std::string no_gpu_found();

}  // namespace keel::core::cuda
