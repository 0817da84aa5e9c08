#include "backend/cpu/matrix/row_table.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Axis = Product::Axis;

// A segment this deep repays the cost of starting it.
constexpr int64_t kDeepEnough = 16;

}  // namespace

Segments::Segments(const Product& product) {
  const Axis& last = product.axes.back();
  if (product.channels < kDeepEnough && product.groups == 1 && last.dilation == 1 &&
      last.a_stride == product.channels)
    joined_taps = last.taps;
  count = product.taps / joined_taps;
  depth = product.channels * joined_taps;
  // Joined taps that lie partly in the padding are copied to a patch.
  const int64_t patch = joined_taps > 1 && last.is_padded() ? depth * sizeof(float) : 0;
  table_bytes_per_row = checked_mul(count, patch + sizeof(float*)) + 3 * sizeof(float*);
}

RowLocator::RowLocator(const Product& product, const MoveKernels& kernels)
    : kernels_(kernels),
      axes_(product.axes),
      segments_(product),
      out_bytes_(size_of(product.problem.dtype)),
      residual_bytes_(size_of(product.input_types.back())) {
  Extents taps;
  for (const Axis& axis : axes_) taps.push_back(axis.taps);
  taps.back() /= segments_.joined_taps;
  for_each_point(whole(taps), [&](const Point& tap) {
    for (size_t i = 0; i < axes_.size(); ++i)
      sources_.push_back(tap[i] * axes_[i].dilation - axes_[i].before);
  });
  if (std::ranges::any_of(axes_, &Axis::is_padded)) zeros_.resize(product.groups * segments_.depth);
}

RowTable RowLocator::locate(const ProductOperands& operands, int64_t first, int64_t count,
                            std::byte* memory) const {
  RowTable table{count, reinterpret_cast<const float**>(memory)};
  table.residual = table.a + segments_.count * count;
  table.out = const_cast<float**>(table.residual + count);
  table.sums = table.out + count;
  auto* patches = reinterpret_cast<float*>(table.sums + count);
  const Axis& last = axes_.back();
  const auto rank = std::ssize(axes_);

  // A line is the rows that differ only along the last axis.
  int64_t line = first / last.size;
  int64_t x = first % last.size;
  for (int64_t row = 0; row < count; ++line, x = 0) {
    const int64_t length = std::min(count - row, last.size - x);
    // Until they are located, each segment's first entry holds the start of its line, or null.
    const float** starts = table.a + row;
    for (int64_t s = 0; s < segments_.count; ++s) starts[s * count] = operands.a;
    int64_t out = x * last.out_stride;
    int64_t residual = x * last.residual_stride;
    table.b_offset = 0;
    for (int64_t i = rank - 2, rest = line; i >= 0; --i) {
      const Axis& axis = axes_[i];
      const int64_t position = rest % axis.size;
      rest /= axis.size;
      out += position * axis.out_stride;
      residual += position * axis.residual_stride;
      table.b_offset += position * axis.b_stride;
      for (int64_t s = 0; s < segments_.count; ++s) {
        const int64_t source = position * axis.step + sources_[s * rank + i];
        const float*& start = starts[s * count];
        const bool is_inside = start && source >= 0 && source < axis.input_size;
        start = is_inside ? start + source * axis.a_stride : nullptr;
      }
    }
    for (int64_t s = 0; s < segments_.count; ++s)
      locate_segment(starts[s * count], x * last.step + sources_[s * rank + rank - 1], length,
                     starts + s * count, patches);
    point(table.out + row, operands.out + out * out_bytes_, last.out_stride * out_bytes_, length);
    if (operands.residual)
      point(table.residual + row, operands.residual + residual * residual_bytes_,
            last.residual_stride * residual_bytes_, length);
    row += length;
  }
  return table;
}

void RowLocator::locate_segment(const float* line, int64_t first_source, int64_t count,
                                const float** out, float*& patches) const {
  if (!line) return std::fill(out, out + count, zeros_.data());
  const int64_t step = axes_.back().step;
  const int64_t stride = axes_.back().a_stride;
  const int64_t size = axes_.back().input_size;
  const int64_t taps = segments_.joined_taps;
  const auto at_edge = [&](int64_t i) -> const float* {
    const int64_t source = first_source + i * step;
    const Interval inside = Interval{source, source + taps}.clip(size);
    if (inside.size() == 0) return zeros_.data();
    float* patch = std::exchange(patches, patches + segments_.depth);
    std::fill_n(patch, segments_.depth, 0.0F);
    std::memcpy(patch + (inside.begin - source) * stride, line + inside.begin * stride,
                inside.size() * stride * sizeof(float));
    return patch;
  };
  int64_t begin = 0;
  int64_t end = count;
  for (; begin < end && first_source + begin * step < 0; ++begin) out[begin] = at_edge(begin);
  for (; begin < end && first_source + (end - 1) * step + taps > size; --end)
    out[end - 1] = at_edge(end - 1);
  if (begin == end) return;
  // A step that is never taken inside the input may be too long to multiply.
  point(out + begin, line + (first_source + begin * step) * stride,
        std::min(step, size) * stride * int64_t{sizeof(float)}, end - begin);
}

void RowLocator::point(void* pointers, const void* first, int64_t stride_bytes,
                       int64_t count) const {
  static_assert(sizeof(first) == sizeof(int64_t));
  kernels_.count(pointers, reinterpret_cast<intptr_t>(first), stride_bytes, count);
}

}  // namespace keel::core::cpu
