#include "vision/drawing/canvas.h"

#include <algorithm>
#include <cmath>

#include "vision/image/pixels.h"

namespace keel::vision {
namespace {

template <typename Sample>
void lay_over(Sample* pixel, bool has_alpha, const Rgb& colour, float opacity) {
  constexpr float kWhite = std::numeric_limits<Sample>::max();
  const auto mix = [](Sample& sample, float with, float share) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative.
    sample = static_cast<Sample>(sample + (with - sample) * share + 0.5F);
  };
  const float below = has_alpha ? pixel[3] / kWhite : 1;
  const float share = opacity / (opacity + below * (1 - opacity));
  for (size_t c = 0; c < 3; ++c) mix(pixel[c], static_cast<float>(colour[c]) * kWhite / 255, share);
  if (has_alpha) mix(pixel[3], kWhite, opacity);
}

// The pixel that a position is in, or the nearest one up to `extent`.
int64_t pixel_at(float position, int64_t extent) {
  return static_cast<int64_t>(std::fmin(std::fmax(position, 0), static_cast<double>(extent)));
}

float middle_of(int64_t pixel) { return static_cast<float>(pixel) + 0.5F; }

}  // namespace

Canvas::Canvas(const Tensor& image)
    : size_(size_of_pixels(image)),
      stroke_(std::max(std::round(static_cast<float>(size_.width + size_.height) / 450), 1.0F)),
      samples_(image.data<std::byte>().data()),
      is_deep_(is_deep(image)),
      channels_(channels_of(image)) {}

void Canvas::blend(int64_t x, int64_t y, const Rgb& colour, float opacity) const {
  if (x < 0 || y < 0 || x >= size_.width || y >= size_.height || !(opacity > 0)) return;
  const int64_t first = (y * size_.width + x) * channels_;
  if (is_deep_)
    lay_over(static_cast<uint16_t*>(samples_) + first, channels_ == 4, colour, opacity);
  else
    lay_over(static_cast<uint8_t*>(samples_) + first, channels_ == 4, colour, opacity);
}

void Canvas::line(Point from, Point to, float width, const Rgb& colour) const {
  if (from[1] > to[1]) std::swap(from, to);
  const float across = to[0] - from[0];
  const float down = to[1] - from[1];
  const float squared_length = std::max(across * across + down * down, 1e-6F);
  const float reach = width / 2 + 0.5F;
  const auto x_at = [&](float y) { return from[0] + across * std::clamp(y / down, 0.0F, 1.0F); };
  for (int64_t y = pixel_at(from[1] - reach, size_.height);
       y <= pixel_at(to[1] + reach, size_.height - 1); ++y) {
    const float dy = middle_of(y) - from[1];
    // Only the part of the line that is within reach of this row can cover any of it.
    const auto [left, right] = down > 0 ? std::minmax({x_at(dy - reach), x_at(dy + reach)})
                                        : std::minmax({from[0], to[0]});
    const int64_t last = pixel_at(right + reach, size_.width - 1);
    for (int64_t x = pixel_at(left - reach, size_.width); x <= last; ++x) {
      const float dx = middle_of(x) - from[0];
      const float along = std::clamp((dx * across + dy * down) / squared_length, 0.0F, 1.0F);
      const float distance = std::hypot(dx - along * across, dy - along * down);
      blend(x, y, colour, std::min(reach - distance, 1.0F));
    }
  }
}

void Canvas::label(Point foot, const std::string& text, const Rgb& colour, const Font& font) {
  const float em = std::max(static_cast<float>(size_.width + size_.height) / 75, 10.0F);
  const Stencil letters = font.line(text, em);
  const float radius = em / 5;
  const int64_t margin = std::lround(radius);
  const Size size{letters.size.width + 2 * margin, letters.size.height};
  Area area{pixel_at(foot[0], std::max<int64_t>(size_.width - size.width, 0)),
            std::max<int64_t>(pixel_at(foot[1], size_.height) - size.height, 0), size};
  const auto is_in_the_way = [&](const Area& other) {
    return area.x < other.x + other.size.width && other.x < area.x + size.width &&
           std::abs(area.y - other.y) < size.height;
  };
  while (area.y < size_.height && std::ranges::any_of(labels_, is_in_the_way))
    area.y += size.height;
  labels_.push_back(area);

  const auto past_corner = [&](int64_t pixel, int64_t extent) {
    return std::max(radius - middle_of(std::min(pixel, extent - 1 - pixel)), 0.0F);
  };
  const Rgb ink = text_colour_on(colour);
  for (int64_t y = 0; y < size.height; ++y) {
    for (int64_t x = 0; x < size.width; ++x) {
      const float outside = std::hypot(past_corner(x, size.width), past_corner(y, size.height));
      blend(area.x + x, area.y + y, colour, std::min(radius + 0.5F - outside, 1.0F));
    }
    for (int64_t x = 0; x < letters.size.width; ++x)
      blend(area.x + margin + x, area.y + y, ink,
            static_cast<float>(letters.coverage[y * letters.size.width + x]) / 255);
  }
}

}  // namespace keel::vision
