// A CUDA driver over host memory. Its kernels do nothing, any of its calls can be made to fail, and
// it notes what a real driver would refuse.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "backend/cuda/driver/driver.h"

namespace keel::core::test {

// One at a time, which any thread may call.
struct FakeDriver {
  FakeDriver();
  FakeDriver(const FakeDriver&) = delete;
  FakeDriver& operator=(const FakeDriver&) = delete;
  ~FakeDriver();

  cuda::Driver table;
  int version = 13000;
  int64_t free_bytes = int64_t{1} << 32;
  int architecture = 90;
  bool is_integrated = false;
  // Call number `failing`, counted from 0, returns `failure`.
  int failing = -1;
  CUresult failure = CUDA_ERROR_UNKNOWN;
  bool is_broken = false;  // Every call then returns it.

  int calls = 0;
  std::map<std::string, int> counts;
  std::map<void*, std::vector<std::byte>> live;  // Handles and allocations.
  std::set<void*> pinned;                        // Those of them that are on the host.
  int retains = 0;
  int dependent_launches = 0;
  std::vector<std::string> assembled;  // The PTX that it was given.
  // Copies are made as late as they may be: when their stream is waited for.
  std::map<CUstream, std::vector<std::function<void()>>> queued;
  std::map<CUevent, CUstream> recorded;
  size_t largest_pitch = size_t{1} << 31;
  CUstream callers_capture = nullptr;  // A stream that is being captured.
  std::vector<std::string> misuses;
  std::recursive_mutex mutex;

  static inline thread_local int pushed_contexts = 0;
  static inline thread_local bool capturing = false;
  static inline thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

}  // namespace keel::core::test
