#include "vision/image/drawing.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "vision/image/font.h"
#include "vision/image/pixels.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

using Colour = std::array<uint8_t, 3>;

// Light enough for black text. A turn is the whole circle of hues.
Colour hue(double turns) {
  Colour colour{};
  for (size_t c = 0; c < colour.size(); ++c)
    colour[c] = static_cast<uint8_t>(
        165 + 90 * std::cos(2 * std::numbers::pi * (turns - static_cast<double>(c) / 3)));
  return colour;
}

Colour colour_of(int64_t index) {
  return hue(0.3 + static_cast<double>(index) * std::numbers::phi);
}

const Glyph* glyph_of(char letter) {
  const Glyph* found = std::ranges::find(kFont, letter, &Glyph::letter);
  return found == std::end(kFont) ? nullptr : found;
}

// A name that the font lacks is drawn as its number.
std::string caption(int64_t index, const std::string& label, float score) {
  const std::string name = lower_case(label.substr(0, label.find(',')));
  return format("{} {:.0f}%", std::ranges::all_of(name, glyph_of) ? name : std::to_string(index),
                100 * score);
}

class Canvas {
 public:
  explicit Canvas(const Tensor& image)
      : size(size_of_pixels(image)),
        dot(std::max<int64_t>((size.width + size.height + 250) / 500, 1)),
        pixels_(image.data<uint8_t>()),
        sample_bytes_(is_deep(image) ? 2 : 1),
        pixel_bytes_(pixel_bytes(image)) {}

  void fill(int64_t x0, int64_t y0, int64_t x1, int64_t y1, const Colour& colour) const {
    // It is opaque, and a sample of 16 bits has the same byte twice.
    std::array<uint8_t, 8> pixel{};
    for (int64_t i = 0; i < pixel_bytes_; ++i)
      pixel[i] = i < 3 * sample_bytes_ ? colour[i / sample_bytes_] : 255;
    for (int64_t y = std::max<int64_t>(y0, 0); y < std::min(y1, size.height); ++y)
      for (int64_t x = std::max<int64_t>(x0, 0); x < std::min(x1, size.width); ++x)
        std::copy_n(pixel.begin(), pixel_bytes_, &pixels_[(y * size.width + x) * pixel_bytes_]);
  }

  int64_t tag_height() const { return (Glyph::kHeight + 2) * dot; }

  // Moves down until it is clear of the earlier ones.
  void tag(int64_t x, int64_t y, const std::string& text, const Colour& colour) {
    const int64_t advance = (Glyph::kWidth + 1) * dot;
    const int64_t width = std::ssize(text) * advance + dot;
    x = std::max<int64_t>(std::min(x, size.width - width), 0);
    const auto is_in_the_way = [&](const Tag& other) {
      return x < other.x + other.width && other.x < x + width &&
             std::abs(y - other.y) < tag_height();
    };
    while (y < size.height && std::ranges::any_of(tags_, is_in_the_way)) y += tag_height();
    tags_.push_back({x, y, width});
    fill(x, y, x + width, y + tag_height(), colour);
    for (const char letter : text) {
      const Glyph* glyph = glyph_of(letter);
      for (int row = 0; glyph && row < Glyph::kHeight; ++row)
        for (int column = 0; column < Glyph::kWidth; ++column)
          if (glyph->has(column, row))
            fill(x + (column + 1) * dot, y + (row + 1) * dot, x + (column + 2) * dot,
                 y + (row + 2) * dot, {});
      x += advance;
    }
  }

  void line(int64_t x0, int64_t y0, int64_t x1, int64_t y1, const Colour& colour) const {
    const int64_t steps = std::max({std::abs(x1 - x0), std::abs(y1 - y0), int64_t{1}});
    const int64_t width = std::max<int64_t>(dot / 4, 1);
    for (int64_t step = 0; step <= steps; ++step) {
      const int64_t x = x0 + (x1 - x0) * step / steps;
      const int64_t y = y0 + (y1 - y0) * step / steps;
      fill(x, y, x + width, y + width, colour);
    }
  }

  Size size;
  int64_t dot;  // In pixels, so that text reads alike at any size.

 private:
  struct Tag {
    int64_t x;
    int64_t y;
    int64_t width;
  };

  std::span<uint8_t> pixels_;
  int64_t sample_bytes_;
  int64_t pixel_bytes_;
  std::vector<Tag> tags_;
};

int64_t within(float position, int64_t extent) {
  return std::lround(std::fmin(std::fmax(position, 0), static_cast<double>(extent)));
}

}  // namespace

void draw_detections(const Tensor& image, const std::vector<Detection>& detections) {
  Canvas canvas(image);
  const int64_t dot = canvas.dot;
  for (const bool is_tagging : {false, true})
    for (const auto& [index, label, score, box] : detections) {
      const Colour colour = colour_of(index);
      const int64_t x0 = within(box[0], canvas.size.width);
      const int64_t y0 = within(box[1], canvas.size.height);
      const int64_t x1 = within(box[2], canvas.size.width);
      const int64_t y1 = within(box[3], canvas.size.height);
      if (is_tagging) {
        canvas.tag(x0, std::max<int64_t>(y0 - canvas.tag_height(), 0), caption(index, label, score),
                   colour);
        continue;
      }
      canvas.fill(x0, y0, x1, y0 + dot, colour);
      canvas.fill(x0, y1 - dot, x1, y1, colour);
      canvas.fill(x0, y0, x0 + dot, y1, colour);
      canvas.fill(x1 - dot, y0, x1, y1, colour);
    }
}

void draw_classes(const Tensor& image, const std::vector<Class>& classes) {
  Canvas canvas(image);
  for (const auto& [index, label, score] : classes)
    canvas.tag(0, 0, caption(index, label, score), colour_of(index));
}

Tensor picture_of_matches(const Tensor& first, const Tensor& second,
                          const std::vector<Match>& matches) {
  const Size left = size_of_pixels(first);
  const Size right = size_of_pixels(second);
  const int64_t width = left.width + right.width;
  const int64_t height = std::max(left.height, right.height);
  const int64_t bytes = pixel_bytes(first);
  Tensor picture = Tensor::zeros(first.dtype(), {height, width, channels_of(first)});
  const auto paste = [&](const Tensor& image, Size size, int64_t x) {
    for (int64_t y = 0; y < size.height; ++y)
      std::copy_n(&image.data<uint8_t>()[y * size.width * bytes], size.width * bytes,
                  &picture.data<uint8_t>()[(y * width + x) * bytes]);
  };
  paste(first, left, 0);
  paste(second, right, left.width);

  // More lines would hide the images.
  constexpr size_t kMostLines = 80;
  const Canvas canvas(picture);
  const int64_t reach = std::max<int64_t>(canvas.dot / 2, 1);
  for (size_t i = 0; i < matches.size(); ++i) {
    const int64_t x0 = within(matches[i].first[0], left.width);
    const int64_t y0 = within(matches[i].first[1], left.height);
    const int64_t x1 = within(matches[i].second[0], right.width) + left.width;
    const int64_t y1 = within(matches[i].second[1], right.height);
    const Colour colour = hue(static_cast<double>(y0) / static_cast<double>(left.height));
    if (i % (matches.size() / kMostLines + 1) == 0) canvas.line(x0, y0, x1, y1, colour);
    canvas.fill(x0 - reach, y0 - reach, x0 + reach + 1, y0 + reach + 1, colour);
    canvas.fill(x1 - reach, y1 - reach, x1 + reach + 1, y1 + reach + 1, colour);
  }
  return picture;
}

}  // namespace keel::vision
