#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "import/engine_file.h"
#include "import/tensor_file.h"
#include "plan/backend.h"
#include "plan/budget.h"

namespace keel::core {

// The inputs of one run. Those without a name are in the model's order.
using Sample = std::vector<NamedTensor>;

struct Options {
  enum class Device : uint8_t { Best, Cpu, Cuda, Reference };

  Device device = Device::Best;
  int ordinal = 0;
  Precision precision = Precision::Fp32;
  std::string calibration;  // A folder of samples.
  std::vector<Sample> samples;
  std::optional<double> max_error;
  std::optional<int64_t> memory;
  std::shared_ptr<Budget> shared_budget;  // If `memory` is shared with other engines.
  std::optional<int> threads;
  std::optional<uint64_t> seed;
  bool isolate = false;
  std::map<std::string, std::string> given;  // From which a worker makes the same options.
  Sections saved;                            // Of the saved engine that the model came from.

  bool has_samples() const { return !calibration.empty() || !samples.empty(); }
  // The shared one, or a new one.
  std::shared_ptr<Budget> budget() const {
    return shared_budget ? shared_budget : std::make_shared<Budget>(memory);
  }
  // Throws `invalid_input`, and then changes nothing.
  void set(std::string_view key, std::string_view value);
  // Takes a saved engine's sections, and those of its options that have not been given.
  void inherit(const Sections& sections);
  // The options among a saved engine's sections, by key.
  static std::map<std::string, std::string> saved_in(const Sections& sections);
  // Those options that describe the engine, and not the machine that it is on.
  Sections to_save() const;
};

// If no device is named and the GPU cannot be used, the CPU's backend has the reason as a warning.
std::unique_ptr<Backend> open_backend(const Options& options);

}  // namespace keel::core
