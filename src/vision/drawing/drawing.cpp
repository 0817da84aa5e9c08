#include "vision/drawing/drawing.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "vision/drawing/canvas.h"
#include "vision/image/mask.h"
#include "vision/image/pixels.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

using Point = Canvas::Point;

constexpr float kTint = 0.45F;

// Of a name with synonyms, the first. One that the font lacks is drawn as its number.
std::string caption(int64_t index, const std::string& label, float score, const Font& font) {
  constexpr size_t kLongestName = 200;
  const std::string name = label.substr(0, std::min(label.find(','), kLongestName));
  return format("{} {:.0f}%", font.has(name) ? name : std::to_string(index), 100 * score);
}

Rgb colour_for(const Instance& instance, const Palette& palette) {
  return instance.track > 0 ? colour_of(instance.track - 1) : palette[instance.index];
}

// An upright box is kept inside the image, and on whole pixels so that it is sharp.
std::array<Point, 4> outline_of(const Instance& instance, const Canvas& canvas) {
  if (instance.corners) return *instance.corners;
  const float half = canvas.stroke() / 2;
  const auto inside = [&](size_t side, int64_t extent) {
    const float most = static_cast<float>(extent) - canvas.stroke();
    return std::round(std::fmax(std::fmin(instance.box[side] - half, most), 0.0F)) + half;
  };
  const auto [width, height] = canvas.size();
  const std::array box{inside(0, width), inside(1, height), inside(2, width), inside(3, height)};
  return {{{box[0], box[1]}, {box[2], box[1]}, {box[2], box[3]}, {box[0], box[3]}}};
}

void draw_pose(const Canvas& canvas, const std::vector<Keypoint>& keypoints, const Rgb& colour) {
  constexpr size_t kCocoKeypoints = 17;
  constexpr float kLeastScore = 0.5F;
  // COCO's skeleton. Odd keypoints are on the left of the body, and even ones on the right.
  constexpr std::pair<size_t, size_t> kLimbs[] = {
      {0, 1},  {0, 2},  {1, 3},  {2, 4},   {5, 6},   {5, 7},   {7, 9},   {6, 8},
      {8, 10}, {5, 11}, {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16}};
  constexpr Rgb kSides[] = {{255, 150, 40}, {60, 220, 130}};
  const auto is_seen = [&](size_t i) { return keypoints[i].score >= kLeastScore; };
  const auto point = [&](size_t i) { return Point{keypoints[i].x, keypoints[i].y}; };
  for (const auto& [from, to] : kLimbs)
    if (keypoints.size() == kCocoKeypoints && is_seen(from) && is_seen(to))
      canvas.line(point(from), point(to), 1.25F * canvas.stroke(),
                  from % 2 == to % 2 && from > 0 ? kSides[from % 2] : colour);
  for (size_t i = 0; i < keypoints.size(); ++i) {
    if (!is_seen(i)) continue;
    canvas.line(point(i), point(i), 4 * canvas.stroke(), {255, 255, 255});
    canvas.line(point(i), point(i), 2.8F * canvas.stroke(), colour);
  }
}

}  // namespace

void draw_instances(const Tensor& image, const std::vector<Instance>& instances,
                    const Style& style) {
  Canvas canvas(image);
  // The likeliest lies on top, and has the first choice of a place for its label.
  for (const Instance& instance : std::views::reverse(instances))
    if (const Rgb colour = colour_for(instance, style.palette); instance.mask)
      Runs(*instance.mask).for_each_column([&](int64_t x, int64_t top, int64_t bottom) {
        for (int64_t y = top; y < bottom; ++y) canvas.blend(x, y, colour, kTint);
      });
  for (const Instance& instance : std::views::reverse(instances)) {
    const std::array<Point, 4> corners = outline_of(instance, canvas);
    for (size_t i = 0; i < 4; ++i)
      canvas.line(corners[i], corners[(i + 1) % 4], canvas.stroke(),
                  colour_for(instance, style.palette));
    draw_pose(canvas, instance.keypoints, colour_for(instance, style.palette));
  }
  for (const Instance& instance : instances) {
    const Point top = std::ranges::min(outline_of(instance, canvas), {},
                                       [](const Point& corner) { return corner[1]; });
    const std::string track = instance.track > 0 ? format("#{} ", instance.track) : "";
    canvas.label({top[0] - canvas.stroke() / 2, top[1] + canvas.stroke() / 2},
                 track + caption(instance.index, instance.label, instance.score, style.font),
                 colour_for(instance, style.palette), style.font);
  }
}

void draw(const Tensor& image, const std::vector<Instance>& instances, const std::string& font) {
  Style style{Font(font), {}};
  style.palette.add(instances);
  draw_instances(image, instances, style);
}

void draw_classes(const Tensor& image, const std::vector<Class>& classes, const Style& style) {
  Canvas canvas(image);
  for (const auto& [index, label, score] : classes)
    canvas.label({0, 0}, caption(index, label, score, style.font), style.palette[index],
                 style.font);
}

void draw_class_map(const Tensor& image, const Tensor& map, const std::vector<Class>& classes,
                    const Style& style) {
  constexpr float kLeastListedShare = 0.005F;
  const Canvas canvas(image);
  const int32_t* index = map.data<int32_t>().data();
  for (int64_t y = 0; y < canvas.size().height; ++y)
    for (int64_t x = 0; x < canvas.size().width; ++x)
      canvas.blend(x, y, style.palette[*index++], kTint);
  std::vector<Class> listed = classes;
  std::erase_if(listed, [](const Class& each) { return each.score < kLeastListedShare; });
  draw_classes(image, listed, style);
}

void draw_matte(const Tensor& image, const Tensor& matte) {
  const Canvas canvas(image);
  const Rgb colour = colour_of(0);
  const float* opacity = matte.data<float>().data();
  for (int64_t y = 0; y < canvas.size().height; ++y)
    for (int64_t x = 0; x < canvas.size().width; ++x)
      canvas.blend(x, y, colour, kTint * *opacity++);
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
  for (size_t i = 0; i < matches.size(); ++i) {
    // A match's points are relative to the centre of the corner pixel.
    const Point from{matches[i].first[0] + 0.5F, matches[i].first[1] + 0.5F};
    const Point to{matches[i].second[0] + 0.5F + static_cast<float>(left.width),
                   matches[i].second[1] + 0.5F};
    const Rgb colour = colour_of(static_cast<int64_t>(i));
    if (i % (matches.size() / kMostLines + 1) == 0)
      canvas.line(from, to, std::max(canvas.stroke() / 3, 1.0F), colour);
    for (const Point& end : {from, to}) canvas.line(end, end, canvas.stroke() + 2, colour);
  }
  return picture;
}

}  // namespace keel::vision
