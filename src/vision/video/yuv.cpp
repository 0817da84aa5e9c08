#include "vision/video/yuv.h"

#include <algorithm>
#include <cmath>

#include "vision/image/planes.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

struct Subsampling {
  Size step;
  const char* digits;
  const char* code;  // With 8 bits and no alpha.
  int8_t mark;       // In the codes of the others.
};

constexpr Subsampling kSubsamplings[] = {
    {{1, 1}, "444", "444P", 0},  {{2, 1}, "422", "Y42B", 10}, {{2, 2}, "420", "I420", 11},
    {{4, 1}, "411", "Y41B", -1}, {{4, 4}, "410", "YUV9", -1}, {{1, 2}, "440", "440P", -1},
};

const Subsampling* subsampling_of(const PixelFormat& format) {
  return std::ranges::find(kSubsamplings, format.chroma_step, &Subsampling::step);
}

std::optional<YuvFormat::Matrix> matrix_named(const std::string& tag) {
  if (is_among(tag, {"", "bt470bg", "smpte170m"})) return YuvFormat::Matrix::Bt601;
  if (tag == "bt709") return YuvFormat::Matrix::Bt709;
  return tag.starts_with("bt2020") ? std::optional(YuvFormat::Matrix::Bt2020) : std::nullopt;
}

double catmull_rom(double distance) {
  const double x = std::abs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// One axis, along which chroma's sample k is at pixel `first + k * step`.
struct Axis {
  using Taps = std::vector<std::pair<int64_t, float>>;

  // Of one sample of the result. Interlaced rows take only from their own field.
  Taps taps_of(int64_t to, int64_t from_count, bool enlarges) const {
    const auto position = [&](int64_t index, bool is_chroma) {
      return is_chroma ? first + static_cast<double>(index * step) : static_cast<double>(index);
    };
    const int64_t centre = enlarges ? to / step : to * step;
    const int64_t reach = 3 * fields * (enlarges ? 1 : step);
    Taps taps;
    double total = 0;
    for (int64_t from = std::max<int64_t>(centre - reach, 0);
         from < std::min(centre + reach + 1, from_count); ++from) {
      const double weight = catmull_rom((position(from, enlarges) - position(to, !enlarges)) /
                                        static_cast<double>(step * fields));
      if (weight == 0 || (from - to) % fields != 0) continue;
      taps.emplace_back(from, weight);
      total += weight;
    }
    if (total <= 0) return {{std::min(centre, from_count - 1), 1}};
    for (auto& tap : taps) tap.second /= static_cast<float>(total);
    return taps;
  }

  int64_t step;
  double first;
  int64_t fields;
};

template <typename T>
T rounded_within(float value, float most) {
  return static_cast<T>(std::min(std::max(value + 0.5F, 0.0F), most));
}

}  // namespace

std::optional<Yuv> Yuv::of(const VideoStream& video) {
  const PixelFormat& own = video.format;
  const Subsampling* const subsampling = subsampling_of(own);
  const bool is_grey = own.colours == PixelFormat::Colours::Grey;
  if (own.colours == PixelFormat::Colours::Rgb || own.is_reduced || own.depth > 16 ||
      subsampling == std::end(kSubsamplings) || video.has_rotated_fields ||
      (is_grey && own.has_alpha) || (subsampling->mark < 0 && own.depth > 8))
    return std::nullopt;
  std::string name = is_grey ? "gray"
                             : vision::format("{}{}p",
                                              own.has_alpha                  ? "yuva"
                                              : own.name.starts_with("yuvj") ? "yuvj"
                                                                             : "yuv",
                                              subsampling->digits);
  if (own.depth > 8) name += vision::format("{}le", own.depth);
  if (!video.known_formats.contains(name)) return std::nullopt;
  return Yuv(video, video.known_formats.at(name));
}

Yuv::Yuv(const VideoStream& video, PixelFormat format)
    : format_(std::move(format)),
      dtype_(video.dtype()),
      source_size_(video.size),
      is_full_range_(video.tag("color_range") == "pc" || format_.name.starts_with("yuvj") ||
                     !has_chroma()),
      is_interlaced_(video.first_field.has_value()),
      is_sited_left_(video.tag("chroma_location").ends_with("left")),
      is_sited_top_(video.tag("chroma_location").starts_with("top")) {
  const std::string matrix = video.tag("color_space");
  matrix_ = matrix_named(matrix);
  if (matrix_) std::tie(red_share_, blue_share_) = luma_shares(*matrix_);
  if (matrix == "smpte240m") std::tie(red_share_, blue_share_) = std::pair(0.212F, 0.087F);
}

std::optional<YuvFormat> Yuv::planes() const {
  if (!matrix_ || !has_chroma() || format_.depth > 8 || format_.has_alpha || is_interlaced_)
    return std::nullopt;
  return YuvFormat{source_size_.width,
                   source_size_.height,
                   {format_.chroma_step.width, format_.chroma_step.height},
                   *matrix_,
                   is_full_range_};
}

std::string Yuv::code() const {
  const auto depth = static_cast<char>(format_.depth);
  if (!has_chroma()) return depth == 8 ? "Y800" : std::string{'Y', '1', 0, depth};
  const Subsampling& subsampling = *subsampling_of(format_);
  if (depth == 8 && !format_.has_alpha) return subsampling.code;
  return {'Y', format_.has_alpha ? '4' : '3', static_cast<char>(subsampling.mark), depth};
}

Size Yuv::chroma_size(Size size) const {
  const auto [across, down] = format_.chroma_step;
  return has_chroma() ? Size{(size.width + across - 1) / across, (size.height + down - 1) / down}
                      : Size();
}

Yuv::Levels Yuv::levels_of(size_t channel) const {
  const auto scale = static_cast<float>(1 << (format_.depth - 8));
  const float most = 256 * scale - 1;
  if (channel == 1 || channel == 2) return {128 * scale, is_full_range_ ? most : 224 * scale};
  return channel == 3 || is_full_range_ ? Levels{0, most} : Levels{16 * scale, 219 * scale};
}

std::array<int64_t, 5> Yuv::offsets(Size size) const {
  const int64_t luma = size.width * size.height;
  const int64_t chroma = chroma_size(size).width * chroma_size(size).height;
  return {0, luma, luma + chroma, luma + 2 * chroma,
          (format_.has_alpha ? 2 : 1) * luma + 2 * chroma};
}

Yuv::Plane Yuv::resampled(Plane plane, Size size, bool enlarges) const {
  const Size from = enlarges ? chroma_size(size) : size;
  const Size to = enlarges ? size : chroma_size(size);
  const auto axis = [](int64_t step, bool is_sited_first, bool is_interlaced) {
    return Axis{step, is_sited_first ? 0 : static_cast<double>(step - 1) / 2,
                is_interlaced ? 2 : 1};
  };
  if (const Axis down = axis(format_.chroma_step.height, is_sited_top_, is_interlaced_);
      down.step > 1) {
    Plane rows(to.height * from.width);
    for (int64_t y = 0; y < to.height; ++y)
      for (const auto& [row, weight] : down.taps_of(y, from.height, enlarges))
        for (int64_t x = 0; x < from.width; ++x)
          rows[y * from.width + x] += weight * plane[row * from.width + x];
    plane = std::move(rows);
  }
  const Axis across = axis(format_.chroma_step.width, is_sited_left_, false);
  if (across.step == 1) return plane;
  std::vector<Axis::Taps> taps(to.width);
  for (int64_t x = 0; x < to.width; ++x) taps[x] = across.taps_of(x, from.width, enlarges);
  Plane result(to.height * to.width);
  for (int64_t y = 0; y < to.height; ++y)
    for (int64_t x = 0; x < to.width; ++x) {
      float sum = 0;
      for (const auto& [column, weight] : taps[x]) sum += weight * plane[y * from.width + column];
      result[y * to.width + x] = sum;
    }
  return result;
}

Tensor Yuv::to_rgb(const Tensor& samples) const {
  const Size size = source_size_;
  const int64_t pixels = size.width * size.height;
  const int64_t channels = format_.has_alpha ? 4 : 3;
  const std::array<int64_t, 5> starts = offsets(size);
  Tensor image = Tensor::zeros(dtype_, {size.height, size.width, channels});
  with_samples(samples, [&]<typename T>(std::span<T> from) {
    constexpr auto kWhite = static_cast<float>(std::numeric_limits<T>::max());
    const auto plane = [&](size_t channel) {
      const auto [zero, unit] = levels_of(channel);
      Plane values(from.begin() + starts[channel], from.begin() + starts[channel + 1]);
      for (float& value : values) value = (value - zero) * (kWhite / unit);
      return values;
    };
    const auto chroma = [&](size_t channel) {
      return has_chroma() ? resampled(plane(channel), size, true) : Plane(pixels);
    };
    const std::array<Plane, 4> planes{plane(0), chroma(1), chroma(2), plane(3)};
    const float green_share = 1 - red_share_ - blue_share_;
    T* to = image.data<T>().data();
    for (int64_t i = 0; i < pixels; ++i, to += channels) {
      const float blue = 2 * (1 - blue_share_) * planes[1][i];
      const float red = 2 * (1 - red_share_) * planes[2][i];
      const float green = -(red_share_ * red + blue_share_ * blue) / green_share;
      to[0] = rounded_within<T>(planes[0][i] + red, kWhite);
      to[1] = rounded_within<T>(planes[0][i] + green, kWhite);
      to[2] = rounded_within<T>(planes[0][i] + blue, kWhite);
      if (channels == 4) to[3] = rounded_within<T>(planes[3][i], kWhite);
    }
  });
  return image;
}

Tensor Yuv::from_rgb(const Tensor& image, const std::optional<Tensor>& source) const {
  const Size size = size_of_pixels(image);
  const int64_t channels = channels_of(image);
  const std::array<int64_t, 5> starts = offsets(size);
  const float most = levels_of(3).unit;
  const float green_share = 1 - red_share_ - blue_share_;
  const std::array<std::array<float, 3>, 3> matrix{
      {{red_share_, green_share, blue_share_},
       {-red_share_ / (2 - 2 * blue_share_), -green_share / (2 - 2 * blue_share_), 0.5F},
       {0.5F, -green_share / (2 - 2 * red_share_), -blue_share_ / (2 - 2 * red_share_)}}};
  Tensor samples = Tensor::zeros(dtype_, {sample_count(size)});
  with_samples(image, [&]<typename T>(std::span<T> from) {
    for (size_t channel = 0; channel < 4; ++channel) {
      if (starts[channel] == starts[channel + 1]) continue;
      Plane plane(size.width * size.height);
      const T* pixel = from.data();
      for (float& value : plane) {
        value = channel == 3 ? static_cast<float>(pixel[3])
                             : matrix[channel][0] * pixel[0] + matrix[channel][1] * pixel[1] +
                                   matrix[channel][2] * pixel[2];
        pixel += channels;
      }
      if (channel == 1 || channel == 2) plane = resampled(std::move(plane), size, false);
      const Levels levels = levels_of(channel);
      const float gain = levels.unit / std::numeric_limits<T>::max();
      std::ranges::transform(plane, &samples.data<T>()[starts[channel]], [&](float value) {
        return rounded_within<T>(levels.zero + gain * value, most);
      });
    }
  });
  if (source && size == source_size_) restore_unchanged(image, *source, samples);
  return samples;
}

void Yuv::restore_unchanged(const Tensor& image, const Tensor& source,
                            const Tensor& samples) const {
  const Size size = source_size_;
  const Size chroma = chroma_size(size);
  const int64_t channels = channels_of(image);
  const std::array<int64_t, 5> starts = offsets(size);
  const auto [across, down] = format_.chroma_step;
  const int64_t fields = is_interlaced_ ? 2 : 1;
  const Tensor before = to_rgb(source);
  with_samples(image, [&]<typename T>(std::span<T> pixels) {
    const std::span<T> old_pixels = before.data<T>();
    const std::span<T> old_samples = source.data<T>();
    const std::span<T> to = samples.data<T>();
    const auto restore = [&](int64_t index) { to[index] = old_samples[index]; };
    std::vector<uint8_t> has_changed(chroma.width * chroma.height);
    for (int64_t y = 0; y < size.height; ++y) {
      const int64_t row = std::min(y / fields / down * fields + y % fields, chroma.height - 1);
      for (int64_t x = 0, i = y * size.width; x < size.width; ++x, ++i) {
        const T* const now = &pixels[i * channels];
        const T* const old = &old_pixels[i * channels];
        if (now[0] == old[0] && now[1] == old[1] && now[2] == old[2])
          restore(i);
        else if (has_chroma())
          has_changed[row * chroma.width + x / across] = 1;
      }
    }
    for (int64_t i = 0; i < std::ssize(has_changed); ++i)
      for (const size_t channel : {1, 2})
        if (has_changed[i] == 0) restore(starts[channel] + i);
  });
}

}  // namespace keel::vision
