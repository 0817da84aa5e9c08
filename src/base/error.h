#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "base/format.h"

namespace keel::core {

// Numbered as keel_code.
enum class Code : uint8_t {
  InvalidModel = 1,
  Unsupported,
  InvalidInput,
  OutOfMemory,
  DeviceUnavailable,
  DeviceLost,
  Cancelled,
  Io,
  Internal,
};

// The only exception that Keel throws.
class Error : public std::exception {
 public:
  Error(Code code, std::string message) : code_(code), message_(std::move(message)) {}

  Code code() const { return code_; }
  const char* what() const noexcept override { return message_.c_str(); }
  // The same error, said to have happened at `place`.
  Error at(std::string_view place) const { return {code_, format("{}: {}", place, message_)}; }

 private:
  Code code_;
  std::string message_;
};

template <typename... Args>
[[noreturn]] void fail(Code code, std::string_view pattern, const Args&... args) {
  throw Error(code, core::format(pattern, args...));
}

// Keel's own invariants: a broken one is an `internal` error, never an abort.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(Code::Internal, "expected that {}", invariant);
}

}  // namespace keel::core
