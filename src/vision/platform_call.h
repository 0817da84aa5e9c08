#pragma once

#include "base/error.h"
#include "keel/keel.hpp"

namespace keel::vision {

// Makes a call into src/platform, and throws its failure as the keel::Error that users catch.
template <typename Call>
auto call_platform(const Call& call) {
  try {
    return call();
  } catch (const core::Error& error) {
    throw Error(static_cast<keel_code>(error.code()), error.what());
  }
}

}  // namespace keel::vision
