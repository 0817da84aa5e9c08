// What timing has shown to be fastest, and how it is saved with the code that it needs.
#pragma once

#include <array>
#include <map>
#include <string>

#include "backend/cuda/modules.h"

namespace keel::core::cuda {

enum class Family : uint32_t { Own, Blas, FusedDnn, PlainDnn };

struct Winner {
  Family family = Family::Own;
  uint32_t index = 0;  // A design's id, or a place among what a library suggests.
};

// What a layer takes at sizes that were not timed, with nothing to compile.
struct Repertoire {
  Winner winner;
  std::array<uint32_t, 2> designs{};  // Those likeliest for a tiny size and for a huge one.
};

struct Choices {
  std::map<Fingerprint, Winner> by_problem;
  std::map<Fingerprint, Repertoire> by_layer;
};

struct Cache {
  Choices choices;
  Modules::Cubins cubins;
};

std::string save(const Cache& cache, const Device& device);
// Empty unless the bytes are whole, and were saved for such a card and driver.
Cache restore(std::string_view bytes, const Device& device);

}  // namespace keel::core::cuda
