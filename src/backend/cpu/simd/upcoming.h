#pragma once

#include <algorithm>
#include <cstdint>

namespace keel::core::cpu {

// Some stretches of memory that lie evenly apart, to be prefetched a little at a time. In bytes.
struct Upcoming {
  static constexpr int64_t kLine = 64;

  uintptr_t first = 0;
  int64_t stretches = 0;
  int64_t pitch = 0;
  int64_t length = 0;
  int64_t share = 0;
  int64_t fetched = 0;

  void fetch_share() {
    for (const int64_t end = std::min(length, fetched + share); fetched < end; fetched += kLine)
      for (int64_t i = 0; i < stretches; ++i)
        __builtin_prefetch(reinterpret_cast<const void*>(first + i * pitch + fetched), 0, 2);
  }
};

}  // namespace keel::core::cpu
