// The colours of classes, and of quantities.
#pragma once

#include <array>
#include <cstdint>
#include <map>

namespace keel::vision {

using Rgb = std::array<uint8_t, 3>;

// Each of the first 256 is as far from those before it as the eye allows. Then they repeat.
Rgb colour_of(int64_t index);

// The colours of the classes that one command has met. A class keeps its own from frame to frame.
class Palette {
 public:
  // Each new class gets its `colour_of`, unless that is much like an earlier one's.
  template <typename Found>
  void add(const Found& all) {
    for (const auto& each : all) add_class(each.index);
  }
  // Of a class that has been added.
  const Rgb& operator[](int64_t index) const { return colours_.at(index); }

 private:
  void add_class(int64_t index);

  std::map<int64_t, Rgb> colours_;
};

// Black or white, whichever reads better on it.
Rgb text_colour_on(const Rgb& ground);
// From black at 0, through purple and orange, to pale yellow at 1.
Rgb heat_colour(float share);

}  // namespace keel::vision
