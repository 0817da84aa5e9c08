#include "base/box.h"

#include "base/checked.h"

namespace keel::core {

int64_t element_count(const Extents& shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t count = 1;
  for (const int64_t extent : shape) count = checked_mul(count, extent);
  return count;
}

Extents row_major_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = checked_mul(strides[axis - 1], shape[axis - 1]);
  return strides;
}

Box whole(const Extents& shape) {
  Box box;
  for (const int64_t extent : shape) box.push_back({0, extent});
  return box;
}

double volume(const Box& box) {
  double count = 1;
  for (const Interval& range : box) count *= static_cast<double>(range.size());
  return count;
}

void include(Box& box, const Box& other) {
  for (size_t axis = 0; axis < box.size(); ++axis)
    box[axis] = {std::min(box[axis].begin, other[axis].begin),
                 std::max(box[axis].end, other[axis].end)};
}

}  // namespace keel::core
