#include "plan/access.h"

namespace keel::core {
namespace {

// From the window's origin.
Dim distance(const Access& access, const Index& at, size_t axis) {
  const Dim straight = at[axis] - access.origin[axis];
  return std::ranges::count(access.wrapped, axis) > 0 ? mod(straight, access.type.shape[axis])
                                                      : straight;
}

}  // namespace

Expr Access::holds(const Index& at) const {
  Expr all = truth(true);
  for (size_t axis = 0; axis < at.size(); ++axis)
    if (extent[axis] != type.shape[axis])
      all = all & within(distance(*this, at, axis), extent[axis]);
  return all;
}

Dim Access::address(const Index& at) const {
  Dim sum = offset;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const Dim index = distance(*this, at, axis);
    if (panels && panels->axis == axis)
      sum = sum + floor_div(index, panels->width) * strides[axis] + mod(index, panels->width);
    else
      sum = sum + index * strides[axis];
  }
  return sum;
}

Expr Access::load(size_t slot, const Index& at, const Expr& valid) const {
  return Expr({.op = Op::Load,
               .type = compute_type(type.dtype),
               .args = {valid},
               .slot = static_cast<int>(slot),
               .dim = address(at),
               .stored = type.dtype});
}

Access Access::narrowed(const Box& box) const {
  ensure(wrapped.empty() && !is_on_host, "a tile's access is not narrowed further");
  if (panels) return *this;
  Access part{is_weight, buffer, type, {}, {}, strides};
  for (const Interval& range : box) {
    part.origin.emplace_back(range.begin);
    part.extent.emplace_back(range.size());
  }
  part.offset = address(part.origin);
  return part;
}

Box Access::window(const Bindings& bindings) const {
  Box box;
  for (size_t axis = 0; axis < origin.size(); ++axis) {
    const int64_t begin = bindings(origin[axis]);
    box.push_back({begin, begin + bindings(extent[axis])});
  }
  return box;
}

TensorView Access::view(std::byte* buffer_start, const Bindings& bindings) const {
  ensure(!panels, "panelled weights are not viewed");
  // An empty window may start anywhere, and no pointer is formed for it.
  const int64_t first = element_count(bindings(extent)) == 0 ? 0 : bindings(offset);
  return {buffer_start + first * size_of(type.dtype), type.dtype, bindings(type.shape),
          window(bindings), bindings(strides)};
}

}  // namespace keel::core
