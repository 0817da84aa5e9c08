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

}  // namespace keel::core
