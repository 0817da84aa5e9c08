#include "vision/image/pixels.h"

#include <algorithm>

#include "vision/image/planes.h"
#include "vision/text.h"

namespace keel::vision {

Size size_of_image(const Tensor& image, keel_dtype dtype, int64_t most_channels) {
  const Shape shape = image.shape();
  if (image.is_on_device() || image.dtype() != dtype || shape.size() != 3 || shape[0] == 0 ||
      shape[1] == 0 || shape[2] < 3 || shape[2] > most_channels)
    fail(KEEL_INVALID_INPUT, "an image must be {} [height, width, 3], on the host and not empty",
         keel_dtype_name(dtype));
  return {shape[1], shape[0]};
}

Size size_of_image(const Image& image) {
  return image.yuv ? size_of_planes(image.samples, *image.yuv) : size_of_image(image.samples);
}

Size size_of_pixels(const Tensor& image) {
  return size_of_image(image, is_deep(image) ? KEEL_UINT16 : KEEL_UINT8, 4);
}

void require_pixels(Size size) {
  if (size.width > kMostPixels / std::max<int64_t>(size.height, 1))
    fail(KEEL_INVALID_INPUT, "{}x{} pixels are more than the limit of {}", size.width, size.height,
         kMostPixels);
}

Tensor converted(const Tensor& image, keel_dtype dtype, int64_t channels) {
  const Size size = size_of_pixels(image);
  const int64_t had = channels_of(image);
  if (image.dtype() == dtype && had == channels) return image;
  Tensor result = Tensor::zeros(dtype, {size.height, size.width, channels});
  with_samples(image, [&]<typename From>(std::span<From> from) {
    with_samples(result, [&]<typename To>(std::span<To> to) {
      constexpr uint32_t kOld = std::numeric_limits<From>::max();
      constexpr uint32_t kNew = std::numeric_limits<To>::max();
      for (int64_t pixel = 0; pixel < size.width * size.height; ++pixel)
        for (int64_t c = 0; c < channels; ++c)
          to[pixel * channels + c] =
              static_cast<To>(c < had ? (from[pixel * had + c] * kNew + kOld / 2) / kOld : kNew);
    });
  });
  return result;
}

std::pair<Tensor, Tensor> made_alike(const Tensor& first, const Tensor& second) {
  const keel_dtype dtype = (is_deep(first) ? first : second).dtype();
  const int64_t channels = std::max(channels_of(first), channels_of(second));
  return {converted(first, dtype, channels), converted(second, dtype, channels)};
}

bool has_transparency(const Tensor& image) {
  return channels_of(image) == 4 && with_samples(image, []<typename T>(std::span<T> samples) {
           for (size_t i = 3; i < samples.size(); i += 4)
             if (samples[i] != std::numeric_limits<T>::max()) return true;
           return false;
         });
}

bool is_grey(const Tensor& image) {
  return with_samples(image, [channels = channels_of(image)](auto samples) {
    for (size_t i = 0; i < samples.size(); i += channels)
      if (samples[i] != samples[i + 1] || samples[i] != samples[i + 2]) return false;
    return true;
  });
}

}  // namespace keel::vision
