#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "plan/backend.h"

namespace keel::core {

struct Options {
  enum class Device : uint8_t { Best, Cpu, Cuda, Reference };

  Device device = Device::Best;
  int ordinal = 0;
  std::string precision = "fp32";
  std::optional<int64_t> memory;
  std::optional<int> threads;
  bool isolate = false;
  std::map<std::string, std::string> given;  // From which a worker makes the same options.

  // Throws `invalid_input`, and then changes nothing.
  void set(std::string_view key, std::string_view value);
};

std::unique_ptr<Backend> open_backend(const Options& options);

}  // namespace keel::core
