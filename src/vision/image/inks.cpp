// Follows the tables lut8Type and lut16Type of ICC.1:2022, which printers' profiles have.
#include "vision/image/inks.h"

#include <algorithm>
#include <cmath>

#include "vision/bytes.h"
#include "vision/image/profile.h"

namespace keel::vision {
namespace {

constexpr size_t kInks = 4;

// Which of the intervals between `count` points `value` is in, and how far along it.
std::pair<size_t, float> interval_of(float value, size_t count) {
  const float position = value * static_cast<float>(count - 1);
  const size_t first = std::min(static_cast<size_t>(position), count - 2);
  return {first, position - static_cast<float>(first)};
}

float along(const std::vector<float>& curves, size_t count, size_t index, float value) {
  const size_t points = curves.size() / count;
  const auto [first, share] = interval_of(value, points);
  return std::lerp(curves[index * points + first], curves[index * points + first + 1], share);
}

float light(float t) { return t > 6 / 29.0F ? t * t * t : (t - 4 / 29.0F) * 108 / 841; }

// The luminance `black` becomes 0.
void lab_to_srgb(const std::array<float, 3>& lab, float black, uint8_t* rgb) {
  // From XYZ, each as a share of D50's, and adapted by Bradford's method.
  constexpr float kMatrix[3][3] = {{3.02170F, -1.61687F, -0.40483F},
                                   {-0.94375F, 1.91614F, 0.02761F},
                                   {0.06937F, -0.22899F, 1.15962F}};
  const float y = (lab[0] + 16) / 116;
  const std::array xyz{light(y + lab[1] / 500), light(y), light(y - lab[2] / 200)};
  for (const auto& row : kMatrix) {
    const float sum = row[0] * xyz[0] + row[1] * xyz[1] + row[2] * xyz[2];
    const float linear = std::clamp((sum - black) / (1 - black), 0.0F, 1.0F);
    const float value =
        linear < 0.0031308F ? 12.92F * linear : 1.055F * std::pow(linear, 1 / 2.4F) - 0.055F;
    *rgb++ = static_cast<uint8_t>(std::lround(255 * value));
  }
}

}  // namespace

Inks::Inks(const std::string& icc) {
  const std::string table = icc_tag(icc, "A2B0");
  const bool is_wide = table.starts_with("mft2");
  if ((!is_wide && !table.starts_with("mft1")) || icc.substr(16, 8) != "CMYKLab " ||
      number_at(table, 8, 1) != kInks || number_at(table, 9, 1) != 3)
    return;
  const size_t side = number_at(table, 10, 1);
  const size_t ink_points = is_wide ? number_at(table, 48, 2) : 256;
  const size_t lab_points = is_wide ? number_at(table, 50, 2) : 256;
  const size_t grid_values = 3 * side * side * side * side;
  const size_t bytes = is_wide ? 2 : 1;
  size_t at = is_wide ? 52 : 48;
  if (std::min({side, ink_points, lab_points}) < 2 ||
      at + (kInks * ink_points + grid_values + 3 * lab_points) * bytes > table.size())
    return;
  const auto take = [&](size_t count) {
    std::vector<float> values(count);
    for (float& value : values) {
      value = static_cast<float>(number_at(table, at, bytes)) / (is_wide ? 65535 : 255);
      at += bytes;
    }
    return values;
  };
  ink_curves_ = take(kInks * ink_points);
  grid_ = take(grid_values);
  lab_curves_ = take(3 * lab_points);
  grid_side_ = side;
  if (is_wide) lab_scale_ = 65535 / 65280.0F;  // There white is 0xff00.
  // Black point compensation: the darkest that the inks give is shown as black.
  constexpr uint8_t kAllInks[kInks]{};
  black_ = light((std::min(lab_of(kAllInks)[0], 50.0F) + 16) / 116);
}

Inks::Colour Inks::lab_of(const uint8_t* inverted_inks) const {
  std::array<std::pair<size_t, float>, kInks> cell{};
  for (size_t ink = 0; ink < kInks; ++ink)
    cell[ink] = interval_of(
        along(ink_curves_, kInks, ink, static_cast<float>(255 - inverted_inks[ink]) / 255),
        grid_side_);
  Colour sum{};
  for (size_t corner = 0; corner < 1 << kInks; ++corner) {
    size_t index = 0;
    float weight = 1;
    for (size_t ink = 0; ink < kInks; ++ink) {
      const size_t is_far = corner >> ink & 1;
      index = index * grid_side_ + cell[ink].first + is_far;
      weight *= is_far != 0 ? cell[ink].second : 1 - cell[ink].second;
    }
    for (size_t c = 0; c < 3; ++c) sum[c] += weight * grid_[3 * index + c];
  }
  const auto value = [&](size_t c) { return lab_scale_ * along(lab_curves_, 3, c, sum[c]); };
  return {100 * value(0), 255 * value(1) - 128, 255 * value(2) - 128};
}

void Inks::to_rgb(std::span<const uint8_t> inverted_inks, uint8_t* rgb) const {
  for (size_t at = 0; at < inverted_inks.size(); at += kInks, rgb += 3) {
    const uint8_t* const pixel = &inverted_inks[at];
    if (follows_profile())
      lab_to_srgb(lab_of(pixel), black_, rgb);
    else
      for (size_t c = 0; c < 3; ++c) rgb[c] = (pixel[c] * pixel[3] + 127) / 255;
  }
}

}  // namespace keel::vision
