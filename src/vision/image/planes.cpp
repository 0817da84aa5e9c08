#include "vision/image/planes.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

// Black's luma, and how many levels of RGB one of luma and one of chroma span.
struct Gains {
  explicit Gains(const YuvFormat& format)
      : black(format.is_full_range ? 0 : 16),
        luma(format.is_full_range ? 1 : 255 / 219.0F),
        chroma(format.is_full_range ? 2 : 2 * 255 / 224.0F) {}

  float black;
  float luma;
  float chroma;
};

uint8_t nearest_level(float value) {
  return static_cast<uint8_t>(std::clamp(value + 0.5F, 0.F, 255.F));
}

class Planes {
 public:
  Planes(const Tensor& samples, const YuvFormat& format)
      : samples_(samples.data<uint8_t>().data()), format_(format), chroma_(chroma_size_of(format)) {
    const ColourMatrix matrix = rgb_matrix_of(format);
    for (size_t row = 0; row < matrix.size(); ++row)
      for (const size_t c : {0, 1, 2})
        fixed_[row][c] =
            static_cast<int32_t>(std::lround(std::ldexp(matrix[row][c], kFractionBits)));
    for (int32_t& offset : fixed_.back()) offset += 1 << (kFractionBits - 1);
  }

  // The samples of that row of pixels in plane 0, 1 or 2.
  uint8_t* row(int64_t plane, int64_t y) const {
    if (plane == 0) return samples_ + y * format_.width;
    return samples_ + format_.width * format_.height +
           ((plane - 1) * chroma_.height + y / format_.chroma_step[1]) * chroma_.width;
  }

  void convert_row(int64_t y, uint8_t* to) const {
    // Copies, as a store of a byte could change any member.
    const auto [of_luma, of_blue, of_red, offset] = fixed_;
    const int64_t width = format_.width;
    const int64_t step = format_.chroma_step[0];
    const uint8_t* const luma = row(0, y);
    const uint8_t* blue = row(1, y);
    const uint8_t* red = row(2, y);
    const auto level = [](int32_t sum) { return std::clamp(sum >> kFractionBits, 0, 255); };
    for (int64_t x = 0; x < width; ++blue, ++red) {
      const int32_t r = offset[0] + of_red[0] * *red;
      const int32_t g = offset[1] + of_red[1] * *red + of_blue[1] * *blue;
      const int32_t b = offset[2] + of_blue[2] * *blue;
      for (const int64_t end = std::min(x + step, width); x < end; ++x) {
        const int32_t grey = of_luma[0] * luma[x];
        *to++ = level(grey + r);
        *to++ = level(grey + g);
        *to++ = level(grey + b);
      }
    }
  }

 private:
  static constexpr int kFractionBits = 16;

  uint8_t* samples_;
  YuvFormat format_;
  Size chroma_;
  std::array<std::array<int32_t, 3>, 4> fixed_{};
};

}  // namespace

Size size_of_planes(const Tensor& planes, const YuvFormat& format) {
  const Size size{format.width, format.height};
  const auto [least_step, largest_step] = std::ranges::minmax(format.chroma_step);
  if (std::min(size.width, size.height) < 1 || least_step < 1 || largest_step > 4 ||
      format.matrix > YuvFormat::Matrix::Bt2020)
    fail(KEEL_INVALID_INPUT, "a YUV format needs a size, a matrix, and chroma steps from 1 to 4");
  require_pixels(size);
  const Size chroma = chroma_size_of(format);
  const int64_t bytes = size.width * size.height + 2 * chroma.width * chroma.height;
  if (planes.is_on_device() || planes.dtype() != KEEL_UINT8 ||
      std::ssize(planes.data<uint8_t>()) != bytes)
    fail(KEEL_INVALID_INPUT, "the planes of this {}x{} frame must be {} of uint8, on the host",
         size.width, size.height, bytes);
  return size;
}

Size chroma_size_of(const YuvFormat& format) {
  const auto [across, down] = format.chroma_step;
  return {(format.width + across - 1) / across, (format.height + down - 1) / down};
}

std::pair<float, float> luma_shares(YuvFormat::Matrix matrix) {
  constexpr std::pair<float, float> kShares[] = {
      {0.299F, 0.114F}, {0.2126F, 0.0722F}, {0.2627F, 0.0593F}};
  return kShares[static_cast<size_t>(matrix)];
}

ColourMatrix rgb_matrix_of(const YuvFormat& format) {
  const auto [red, blue] = luma_shares(format.matrix);
  const float green = 1 - red - blue;
  const auto [black, luma, chroma] = Gains(format);
  ColourMatrix rows{{{luma, luma, luma},
                     {0, -chroma * (1 - blue) * blue / green, chroma * (1 - blue)},
                     {chroma * (1 - red), -chroma * (1 - red) * red / green, 0}}};
  for (const size_t c : {0, 1, 2}) rows[3][c] = -black * luma - 128 * (rows[1][c] + rows[2][c]);
  return rows;
}

Tensor rgb_of(const Tensor& planes, const YuvFormat& format) {
  Tensor image = Tensor::zeros(KEEL_UINT8, {format.height, format.width, 3});
  const Planes source(planes, format);
  for (int64_t y = 0; y < format.height; ++y)
    source.convert_row(y, &image.data<uint8_t>()[y * format.width * 3]);
  return image;
}

Tensor planes_of(const Tensor& changed, const Tensor& planes, const YuvFormat& format) {
  const auto [red, blue] = luma_shares(format.matrix);
  const auto [across, down] = format.chroma_step;
  const Gains gains(format);
  const int64_t pitch = format.width * 3;
  Tensor samples = Tensor::zeros(KEEL_UINT8, planes.shape());
  std::ranges::copy(planes.data<uint8_t>(), samples.data<uint8_t>().begin());
  const Planes source(planes, format);
  const Planes result(samples, format);
  std::vector<uint8_t> before(down * pitch);
  // In bands of the rows that share their chroma, and then in blocks of such pixels.
  for (int64_t top = 0; top < format.height; top += down) {
    const int64_t rows = std::min(down, format.height - top);
    const uint8_t* const band = &changed.data<uint8_t>()[top * pitch];
    for (int64_t y = 0; y < rows; ++y) source.convert_row(top + y, &before[y * pitch]);
    if (std::equal(band, band + rows * pitch, before.data())) continue;
    for (int64_t left = 0, block = 0; left < format.width; left += across, ++block) {
      const int64_t right = std::min(left + across, format.width);
      bool has_changed = false;
      float bluer = 0;
      float redder = 0;
      for (int64_t y = 0; y < rows; ++y)
        for (int64_t x = left; x < right; ++x) {
          const uint8_t* const now = band + y * pitch + x * 3;
          const uint8_t* const old = &before[y * pitch + x * 3];
          const float grey = red * now[0] + (1 - red - blue) * now[1] + blue * now[2];
          redder += now[0] - grey;
          bluer += now[2] - grey;
          if (now[0] == old[0] && now[1] == old[1] && now[2] == old[2]) continue;
          has_changed = true;
          result.row(0, top + y)[x] = nearest_level(gains.black + grey / gains.luma);
        }
      if (!has_changed) continue;
      const float scale = gains.chroma * static_cast<float>(rows * (right - left));
      result.row(1, top)[block] = nearest_level(128 + bluer / (scale * (1 - blue)));
      result.row(2, top)[block] = nearest_level(128 + redder / (scale * (1 - red)));
    }
  }
  return samples;
}

}  // namespace keel::vision
