// What the fuzzers share. A finding is a sanitizer's report, a hang, or an error of Keel's own.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/cancellation.h"
#include "base/error.h"
#include "platform/os.h"

namespace keel::core::fuzz {

inline os::Bytes copy_of(const uint8_t* data, size_t size) {
  const os::Bytes bytes{os::allocate_zeroed(static_cast<int64_t>(size)),
                        static_cast<int64_t>(size)};
  std::copy_n(reinterpret_cast<const std::byte*>(data), size, bytes.data.get());
  return bytes;
}

// Any exception that escapes ends the fuzzer. A few bytes may rightly ask for long work, so a hang
// is work that goes on after its time limit.
template <typename Read>
int allowing_refusal(const Read& read) {
  constexpr double kSeconds = 2;
  const Cancellation limit(kSeconds);
  const CancellationScope scope(&limit);
  try {
    read();
  } catch (const Error& error) {
    if (error.code() == Code::Internal) throw;
  }
  return 0;
}

}  // namespace keel::core::fuzz
