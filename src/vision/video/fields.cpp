#include "vision/video/fields.h"

#include <algorithm>

namespace keel::vision {

Tensor field_of(const Tensor& frame, int64_t first_row) {
  const Size size = size_of_pixels(frame);
  const int64_t length = size.width * channels_of(frame);
  const int64_t last_row = size.height - 1 - (size.height - 1 - first_row) % 2;
  Tensor field = Tensor::zeros(frame.dtype(), frame.shape());
  with_samples(frame, [&]<typename T>(std::span<T> samples) {
    const auto row = [&](int64_t y) {
      return &samples[std::clamp(y, first_row, last_row) * length];
    };
    T* to = field.data<T>().data();
    for (int64_t y = 0; y < size.height; ++y, to += length) {
      if (y % 2 == first_row) {
        std::copy_n(row(y), length, to);
        continue;
      }
      // A Catmull-Rom spline, half way between its middle points.
      const std::array<const T*, 4> rows{row(y - 3), row(y - 1), row(y + 1), row(y + 3)};
      for (int64_t i = 0; i < length; ++i)
        to[i] = static_cast<T>(
            std::clamp<int>((9 * (rows[1][i] + rows[2][i]) - rows[0][i] - rows[3][i] + 8) >> 4, 0,
                            std::numeric_limits<T>::max()));
    }
  });
  return field;
}

Tensor woven(const Tensor& first, const Tensor& second, int64_t first_row) {
  const Size size = size_of_pixels(first);
  const int64_t bytes = size.width * pixel_bytes(first);
  Tensor frame = Tensor::zeros(first.dtype(), first.shape());
  for (int64_t y = 0; y < size.height; ++y)
    std::copy_n(&(y % 2 == first_row ? first : second).data<uint8_t>()[y * bytes], bytes,
                &frame.data<uint8_t>()[y * bytes]);
  return frame;
}

}  // namespace keel::vision
