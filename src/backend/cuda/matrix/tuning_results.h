// What autotuning has found, and the bytes in which it is saved on disk and in an engine's file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/driver/modules.h"

namespace keel::core::cuda {

// The outcome of timing one problem. Providers and candidates are known by their names.
struct Tuning {
  std::string provider;
  std::string winner;
  std::vector<std::string> for_other_sizes;  // Compiled too, as a new size will likely use them.
};

// A layer is a matrix step at any size, and a problem is a layer at one size.
struct TuningResults {
  std::map<Fingerprint, Tuning> by_problem;
  std::map<Fingerprint, Tuning> by_layer;
};

std::string serialise(const Tuning& tuning);
std::optional<Tuning> parse_tuning(std::string_view bytes);

// What a saved engine holds so that it starts with nothing to compile or to time.
struct EngineCache {
  TuningResults tunings;
  Modules::Cubins cubins;
};

std::string serialise(const EngineCache& cache, const Card& card, int driver_version);
// Empty unless the bytes are complete and well formed, and were saved for the same kind of card and
// the same driver version.
EngineCache parse_engine_cache(std::string_view bytes, const Card& card, int driver_version);

}  // namespace keel::core::cuda
