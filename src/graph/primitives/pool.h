#pragma once

#include "graph/primitives/window.h"

namespace keel::core {

// Combines the elements under a sliding window, channel by channel.
struct Pool final : Primitive {
  enum class Kind : uint8_t {
    Max,
    Sum,
    Mean,            // Of the cells inside the input.
    MeanWithPadding  // Padding counts, but never an overhang beyond it.
  };

  Kind kind;
  Windows windows;

  Pool(Kind how, Windows over) : kind(how), windows(std::move(over)) {}
  KEEL_PRIMITIVE(Pool, Sampling);
  bool depends_on_symbols() const override { return has_symbols(windows); }

 private:
  // What a mean at `at` divides by.
  Dim divisor(const Index& at, const Shape& input) const;
};

}  // namespace keel::core
