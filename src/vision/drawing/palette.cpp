#include "vision/drawing/palette.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

namespace keel::vision {
namespace {

constexpr size_t kColours = 256;

using Triple = std::array<float, 3>;

Triple product(const std::array<Triple, 3>& matrix, const Triple& x) {
  Triple y{};
  for (size_t i = 0; i < 3; ++i)
    y[i] = matrix[i][0] * x[0] + matrix[i][1] * x[1] + matrix[i][2] * x[2];
  return y;
}

// Lightness and two axes of hue, in which equal distances look equal (Ottosson, 2020).
Triple oklab_of(const Rgb& colour) {
  Triple light{};
  for (size_t c = 0; c < 3; ++c) light[c] = std::pow(static_cast<float>(colour[c]) / 255, 2.2F);
  Triple cones = product(
      {{{0.4122F, 0.5363F, 0.0514F}, {0.2119F, 0.6807F, 0.1074F}, {0.0883F, 0.2817F, 0.6300F}}},
      light);
  for (float& response : cones) response = std::cbrt(response);
  return product(
      {{{0.2105F, 0.7936F, -0.0041F}, {1.9780F, -2.4286F, 0.4506F}, {0.0259F, 0.7828F, -0.8087F}}},
      cones);
}

float distance_between(const Triple& a, const Triple& b) {
  return std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
}

// Glasbey's method, among colours that are neither dark, pale nor grey.
std::vector<Rgb> distinct_colours() {
  constexpr int kLevels = 12;
  struct Option {
    Rgb colour;
    Triple place;
    float distance = INFINITY;  // To the nearest that has been chosen.
  };
  const auto level = [](int step) { return static_cast<uint8_t>(24 + 21 * (step % kLevels)); };
  std::vector<Option> options;
  for (int i = 0; i < kLevels * kLevels * kLevels; ++i) {
    const Rgb colour{level(i), level(i / kLevels), level(i / kLevels / kLevels)};
    const Triple place = oklab_of(colour);
    if (place[0] > 0.5F && place[0] < 0.88F && std::hypot(place[1], place[2]) > 0.1F)
      options.push_back({colour, place});
  }
  std::vector<Rgb> colours{{24, 129, 255}};
  while (colours.size() < kColours) {
    const Triple last = oklab_of(colours.back());
    for (auto& [colour, place, distance] : options)
      distance = std::min(distance, distance_between(place, last));
    colours.push_back(std::ranges::max(options, {}, &Option::distance).colour);
  }
  return colours;
}

}  // namespace

Rgb colour_of(int64_t index) {
  static const std::vector<Rgb> kPalette = distinct_colours();
  return kPalette[static_cast<uint64_t>(index) % kPalette.size()];
}

void Palette::add_class(int64_t index) {
  constexpr float kDistinct = 0.15F;
  if (!colours_.emplace(index, colour_of(index)).second || colours_.size() > kColours) return;
  std::vector<Triple> taken;
  for (const auto& [other, colour] : colours_)
    if (other != index) taken.push_back(oklab_of(colour));
  const auto clearance = [&](int64_t entry) {
    const Triple place = oklab_of(colour_of(entry));
    float least = INFINITY;
    for (const Triple& other : taken) least = std::min(least, distance_between(place, other));
    return least;
  };
  if (clearance(index) < kDistinct)
    colours_[index] =
        colour_of(std::ranges::max(std::views::iota(0, int{kColours}), {}, clearance));
}

Rgb text_colour_on(const Rgb& ground) {
  return oklab_of(ground)[0] > 0.7F ? Rgb{0, 0, 0} : Rgb{255, 255, 255};
}

Rgb heat_colour(float share) {
  // Even steps along Inferno, by Nathaniel Smith and Stéfan van der Walt (CC0).
  constexpr Rgb kStops[] = {{0, 0, 4},      {33, 12, 74},   {87, 16, 110},
                            {138, 34, 106}, {188, 55, 84},  {228, 90, 49},
                            {249, 142, 9},  {249, 203, 53}, {252, 255, 164}};
  constexpr size_t kSteps = std::size(kStops) - 1;
  const float position = std::fmin(std::fmax(share, 0.0F), 1.0F) * kSteps;
  const size_t step = std::min(static_cast<size_t>(position), kSteps - 1);
  Rgb colour{};
  for (size_t c = 0; c < 3; ++c)
    colour[c] = static_cast<uint8_t>(std::lround(std::lerp(static_cast<float>(kStops[step][c]),
                                                           static_cast<float>(kStops[step + 1][c]),
                                                           position - static_cast<float>(step))));
  return colour;
}

}  // namespace keel::vision
