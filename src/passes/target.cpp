#include "passes/target.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/primitives/conv.h"

namespace keel::core {
namespace {

Dim stored_size(const Layout& layout, const Shape& shape, size_t axis) {
  const bool cut = layout.panels && layout.panels->axis == axis;
  return cut ? ceil_div(shape[axis], layout.panels->width) : shape[axis];
}

}  // namespace

const char* name_of(Precision precision) {
  constexpr std::array kNames{"fp32", "tf32", "fp16", "int8", "fp8", "bf16"};
  return kNames[static_cast<size_t>(precision)];
}

Layout Layout::row_major(size_t rank) {
  Layout layout{Axes(rank), {}};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  return layout;
}

Layout Layout::channels_last(size_t rank) {
  Layout layout = row_major(rank);
  if (rank > 2) std::rotate(layout.order.begin() + 1, layout.order.begin() + 2, layout.order.end());
  return layout;
}

Shape Layout::strides(const Shape& shape) const {
  Shape result(shape.size());
  Dim stride = panels ? panels->width : 1;
  for (size_t i = order.size(); i-- > 0;) {
    result[order[i]] = stride;
    if (i > 0) stride = stride * stored_size(*this, shape, order[i]);
  }
  return result;
}

Dim Layout::elements(const Shape& shape) const {
  if (shape.empty()) return 1;
  return strides(shape)[order[0]] * stored_size(*this, shape, order[0]);
}

Layout plain_layout(const Node& node, size_t rank) {
  return node.as<Conv>() ? Layout::channels_last(rank) : Layout::row_major(rank);
}

}  // namespace keel::core
