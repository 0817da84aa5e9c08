// A CUDA driver over host memory. Its kernels do nothing, any of its calls can be made to fail, and
// it notes what a real driver would refuse.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/cuda/driver.h"

namespace keel::core::test {

// One at a time.
struct FakeDriver {
  FakeDriver();
  FakeDriver(const FakeDriver&) = delete;
  FakeDriver& operator=(const FakeDriver&) = delete;
  ~FakeDriver();

  cuda::Driver table;
  int version = 13000;
  int architecture = 90;
  // Call number `failing`, counted from 0, returns `failure`.
  int failing = -1;
  CUresult failure = CUDA_ERROR_UNKNOWN;

  int calls = 0;
  std::map<std::string, int> counts;
  std::map<void*, std::vector<std::byte>> live;  // Handles and allocations.
  int pushed_contexts = 0;
  bool capturing = false;
  std::vector<std::string> misuses;
};

}  // namespace keel::core::test
