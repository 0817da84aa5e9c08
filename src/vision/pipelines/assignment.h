// The assignment problem.
#pragma once

#include <cstddef>
#include <vector>

namespace keel::vision {

struct Pairing {
  size_t row;
  size_t column;
  float gain;  // Above 0.
};

// Those of the pairings that gain most in all, with no row or column twice.
std::vector<Pairing> best_assignment(const std::vector<Pairing>& pairings);

}  // namespace keel::vision
