// Whether an output is the expected one.
#pragma once

#include <optional>
#include <string>

#include "keel/keel.hpp"

namespace keel::cli {

// A float may be off by absolute + relative * |expected| + of_largest * the largest |expected|.
// The first two default by element type, or to zero if the third is set.
struct Tolerance {
  std::optional<double> absolute;
  std::optional<double> relative;
  std::optional<double> of_largest;
};

// How `actual` differs, or nothing if it matches. Types, shapes and integers must match exactly.
std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           const Tolerance& tolerance);

}  // namespace keel::cli
