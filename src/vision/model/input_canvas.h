// How an image's samples go to the device. RGB and YUV differ only in data, so one graph takes
// both.
#pragma once

#include <mutex>
#include <thread>

#include "base/lru_cache.h"
#include "vision/model/runner.h"

namespace keel::vision {

// A picture gets a canvas with sides like this, so that a folder of many sizes needs few plans.
int64_t canvas_side(int64_t side);

// Each line starts with one row of the image: its RGB pixels, or its Y and then its Cb and Cr.
struct InputCanvas {
  // The rows of a conversion, after one for what each channel adds to red, green and blue.
  enum Row : uint8_t { kOffset = 3, kLeast, kMost, kRows };

  // [3, ...]: where in a line each channel of these columns is.
  Tensor samples_of(const Tensor& columns) const;
  // To RGB, as float32 [kRows, 3, 1].
  Tensor conversion() const;

  Tensor lines;  // uint8
  std::optional<YuvFormat> yuv;
};

// Memory that the device copies quickly is slow to get, so each thread's is kept for it.
class InputCanvases {
 public:
  // It is valid until this thread's next call.
  InputCanvas with(const Image& image, const Runner& runner);

 private:
  static constexpr int64_t kMostSizes = 8;
  using OfThread = core::LruCache<Shape, Tensor>;

  // Where few shapes are preferred, only the first few fit closely. Others get one of three
  // squares.
  Size size_for(Size picture, const Runner& runner);
  Tensor lines_for(const Shape& shape, const Runner& runner);

  std::mutex mutex_;
  std::vector<Size> close_fits_;
  core::LruCache<std::thread::id, std::shared_ptr<OfThread>> threads_{kMostConcurrency};
};

}  // namespace keel::vision
