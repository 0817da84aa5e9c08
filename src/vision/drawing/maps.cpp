#include "vision/drawing/maps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "vision/image/pixels.h"

namespace keel::vision {
namespace {

// From 0 to `top`. NaN is 0.
size_t level_of(float value, Range range, size_t top) {
  const float share = (value - range.least) / (range.most - range.least);
  return std::lrint(std::fmin(std::fmax(share, 0.0F), 1.0F) * static_cast<float>(top));
}

Tensor pixels_for(const Tensor& map, keel_dtype dtype) {
  return Tensor::zeros(dtype, {map.shape()[0], map.shape()[1], 3});
}

}  // namespace

Range range_of(const Tensor& map) {
  Range range{INFINITY, -INFINITY};
  for (const float value : map.data<float>())
    if (std::isfinite(value)) range = {std::min(range.least, value), std::max(range.most, value)};
  return range;
}

float mean_of(const Tensor& map) {
  const std::span<const float> all = map.data<float>();
  return static_cast<float>(std::reduce(all.begin(), all.end(), 0.0) /
                            static_cast<double>(all.size()));
}

std::vector<Class> classes_in(const Tensor& map, const std::vector<std::string>& labels) {
  const std::span<const int32_t> all = map.data<int32_t>();
  std::map<int32_t, int64_t> areas;
  for (auto begin = all.begin(), end = begin; begin != all.end(); begin = end) {
    end = std::find_if(begin, all.end(), [&](int32_t index) { return index != *begin; });
    areas[*begin] += end - begin;
  }
  std::vector<Class> classes;
  for (const auto& [index, area] : areas) {
    const bool is_named = index >= 0 && index < std::ssize(labels) && !labels[index].empty();
    classes.push_back({index, is_named ? labels[index] : std::to_string(index),
                       static_cast<float>(area) / static_cast<float>(all.size())});
  }
  std::ranges::stable_sort(classes, std::greater(), &Class::score);
  return classes;
}

Tensor in_grey(const Tensor& map, Range range, keel_dtype dtype) {
  Tensor image = pixels_for(map, dtype);
  with_samples(image, [&]<typename T>(std::span<T> samples) {
    T* next = samples.data();
    for (const float value : map.data<float>())
      next = std::fill_n(next, 3,
                         static_cast<T>(level_of(value, range, std::numeric_limits<T>::max())));
  });
  return image;
}

Tensor in_colours(const Tensor& map, Range range) {
  constexpr size_t kTop = 1023;
  std::array<Rgb, kTop + 1> colours{};
  for (size_t i = 0; i <= kTop; ++i) colours[i] = heat_colour(static_cast<float>(i) / kTop);
  Tensor image = pixels_for(map, KEEL_UINT8);
  uint8_t* next = image.data<uint8_t>().data();
  for (const float value : map.data<float>())
    next = std::ranges::copy(colours[level_of(value, range, kTop)], next).out;
  return image;
}

Tensor cut_out(const Tensor& image, const Tensor& matte, const std::optional<Rgb>& background) {
  const int64_t channels = background ? channels_of(image) : 4;
  Tensor result = converted(image, image.dtype(), channels);
  with_samples(result, [&]<typename T>(std::span<T> samples) {
    constexpr float kWhite = std::numeric_limits<T>::max();
    T* pixel = samples.data();
    for (const float share : matte.data<float>()) {
      const float opacity = channels == 4 ? share * pixel[3] / kWhite : share;
      for (size_t c = 0; background && c < 3; ++c) {
        const float behind = static_cast<float>((*background)[c]) * kWhite / 255;
        pixel[c] = static_cast<T>(std::lrint(behind + (pixel[c] - behind) * opacity));
      }
      if (channels == 4) pixel[3] = static_cast<T>(std::lrint(kWhite * (background ? 1 : opacity)));
      pixel += channels;
    }
  });
  return result;
}

}  // namespace keel::vision
