#include "vision/model/input_canvas.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "platform/fork.h"
#include "vision/image/planes.h"

namespace keel::vision {

int64_t canvas_side(int64_t side) {
  constexpr int64_t kLeast = 512;
  constexpr int64_t kCommonest = 640;  // In data sets.
  if (side <= kCommonest) return side <= kLeast ? kLeast : kCommonest;
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(side));
  return side <= power / 4 * 3 ? power / 4 * 3 : power;
}

Tensor InputCanvas::samples_of(const Tensor& columns) const {
  Shape shape = columns.shape();
  shape.insert(shape.begin(), 3);
  Tensor samples = Tensor::zeros(KEEL_INT32, shape);
  int32_t* to = samples.data<int32_t>().data();
  for (const int64_t channel : {0, 1, 2}) {
    int64_t first = channel;
    int32_t step = 1;
    if (yuv && channel > 0) {
      first = yuv->width + (channel - 1) * chroma_size_of(*yuv).width;
      step = static_cast<int32_t>(yuv->chroma_step[0]);
    }
    for (const int32_t column : columns.data<int32_t>())
      *to++ = static_cast<int32_t>(first) + (yuv ? column / step : 3 * column);
  }
  return samples;
}

Tensor InputCanvas::conversion() const {
  constexpr ColourMatrix kIdentity{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {0, 0, 0}}};
  Tensor table = Tensor::zeros(KEEL_FLOAT32, {kRows, 3, 1});
  float* to = table.data<float>().data();
  for (const auto& row : yuv ? rgb_matrix_of(*yuv) : kIdentity) to = std::ranges::copy(row, to).out;
  // YUV has colours that RGB lacks. What a filter makes of RGB is left as it is.
  to = std::fill_n(to, 3, yuv ? 0 : -INFINITY);
  std::fill_n(to, 3, yuv ? 255 : INFINITY);
  return table;
}

Size InputCanvases::size_for(Size picture, const Runner& runner) {
  constexpr int64_t kLargestForBatch = 2048;
  constexpr int64_t kLeastSquare = 1024;
  constexpr int64_t kLargestSquare = 4096;
  Size size{canvas_side(picture.width), canvas_side(picture.height)};
  const int64_t side = std::max(size.width, size.height);
  // Only equal canvases share a batch, so upright photos get the same as the others.
  if (runner.batch() > 1 && side <= kLargestForBatch) size = {side, side};
  if (!runner.prefers_few_shapes() || side > kLargestSquare) return size;

  const core::os::ForkScope whole(core::os::Forks::Forbidden);
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(close_fits_, size) > 0) return size;
  if (close_fits_.size() < kFewShapes) return close_fits_.emplace_back(size);
  const auto square = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(side, kLeastSquare)));
  return {square, square};
}

Tensor InputCanvases::lines_for(const Shape& shape, const Runner& runner) {
  const core::os::ForkScope whole(core::os::Forks::Forbidden);
  std::unique_lock lock(mutex_);
  const std::thread::id thread = std::this_thread::get_id();
  const auto* const found = threads_.find(thread);
  const auto own = found ? *found : threads_.insert(thread, std::make_shared<OfThread>(kMostSizes));
  lock.unlock();
  const Tensor* const kept = own->find(shape);
  return kept ? *kept : own->insert(shape, runner.buffer(KEEL_UINT8, shape));
}

InputCanvas InputCanvases::with(const Image& image, const Runner& runner) {
  const auto [width, height] = size_of_image(image);
  require_pixels({canvas_side(width) / 2, canvas_side(height) / 2});
  const Size chroma = image.yuv ? chroma_size_of(*image.yuv) : Size();
  // A video has one size, so its canvas need be no larger.
  Shape shape{height, width + 2 * chroma.width};
  if (!image.yuv) {
    const Size size = size_for({width, height}, runner);
    shape = {size.height, size.width * 3};
  }
  InputCanvas canvas{lines_for(shape, runner), image.yuv};
  const uint8_t* const from = image.samples.data<uint8_t>().data();
  uint8_t* const lines = canvas.lines.data<uint8_t>().data();
  const int64_t row_bytes = image.yuv ? width : 3 * width;
  for (int64_t y = 0; y < height; ++y) {
    uint8_t* to = std::copy_n(from + y * row_bytes, row_bytes, lines + y * shape[1]);
    if (!image.yuv) continue;
    for (const int64_t plane : {0, 1}) {
      const int64_t row = plane * chroma.height + y / image.yuv->chroma_step[1];
      to = std::copy_n(from + width * height + row * chroma.width, chroma.width, to);
    }
  }
  return canvas;
}

}  // namespace keel::vision
