// Masks as runs of pixels, and COCO's forms of them.
#pragma once

#include <span>

#include "vision/image/image.h"

namespace keel::vision {

// Pixels are numbered down each column, from the left. A run is a range of those numbers.
class Runs {
 public:
  explicit Runs(Size size) : size_(size) {}
  // Throws `invalid_input` if its counts are damaged.
  explicit Runs(const Mask& mask);
  // Of runs that are outside and inside in turn. Throws `invalid_input` unless they fill the size.
  Runs(Size size, std::span<const int64_t> lengths);
  // The union of polygons, each as x and y in turn, with just the pixels that pycocotools gives.
  static Runs of_polygons(Size size, const std::vector<std::vector<double>>& polygons);

  // The pixels from `begin` to before `end`, which begin no earlier than any so far.
  void add(int64_t begin, int64_t end);

  Mask mask() const;
  int64_t area() const;
  int64_t area_in_common(const Runs& other) const;
  // x, y, width and height.
  std::array<double, 4> bounds() const;

  // Calls `use(x, top, bottom)` for each run's part in each column. `bottom` is past its end.
  template <typename Use>
  void for_each_column(const Use& use) const {
    for (const auto& [begin, end] : runs_)
      for (int64_t x = begin / size_.height; x * size_.height < end; ++x)
        use(x, std::max<int64_t>(begin - x * size_.height, 0),
            std::min(end - x * size_.height, size_.height));
  }

 private:
  Size size_;
  std::vector<std::pair<int64_t, int64_t>> runs_;
};

// As COCO's files have it: {"size":[height,width],"counts":"..."}.
std::string json_of(const Mask& mask);

}  // namespace keel::vision
