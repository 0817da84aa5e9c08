#include "passes/flattened.h"

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace keel::core {
namespace {

constexpr int kFarthestFlattening = 12;  // In nodes.
constexpr int64_t kFewestPixels = 16384;
constexpr int64_t kMostChannels = 1024;
constexpr int64_t kUsualLine = 64;  // Where the width is open.

// One product for each line, and then their sum. Those products are not rounded to 16 bits.
Value sum_by_lines(Value a, Value b, const Shape& sizes) {
  const size_t rank = a.rank();
  const Shape lines{product(std::span(sizes).first(sizes.size() - 1)), sizes.back()};
  const auto apart = [&](Value x, size_t axis) {
    return cast(unflatten(x, axis, lines), compute_type(x.dtype()));
  };
  const Value each = a.builder().add(
      MatMul(), {swap_axes(apart(a, rank - 1), rank - 2, rank - 1), apart(b, rank - 2)});
  return cast(pick(a.builder().add(Reduce(Op::Add, {rank - 2}), {each}), rank - 2, 0), a.dtype());
}

}  // namespace

Shape flattened_sizes(Value x, size_t axis) {
  const Dim length = x.shape()[axis];
  for (int steps = 0; steps < kFarthestFlattening; ++steps) {
    if (const auto* view = x.as<View>()) {
      x = x.input(0);
      Shape sizes;
      size_t from = 0;
      for (size_t i = 0; i < x.rank(); ++i)
        if (varies_along(view->source[i], axis)) sizes.push_back(x.shape()[from = i]);
      if (sizes.empty() || product(sizes) != length) return {};
      if (sizes.size() > 1) return sizes;
      axis = from;
    } else if (x.as<Map>() || x.as<Norm>() || x.as<Softmax>() ||
               (x.as<MatMul>() && axis + 1 < x.rank())) {
      const Values inputs = inputs_of(x);
      const auto found = std::ranges::find_if(inputs, [&](Value input) {
        return input.rank() == x.rank() && input.shape()[axis] == length;
      });
      if (found == inputs.end()) return {};
      x = *found;
    } else {
      break;
    }
  }
  return {};
}

Value unflatten(Value x, size_t axis, const Shape& sizes) {
  const auto at = static_cast<ptrdiff_t>(axis);
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + at), sizes.begin(), sizes.end());
  const View apart(shape, reshaped_index(axis_variables(shape), shape, x.shape()));
  const Value merged = merge_views(apart, x);
  return merged ? merged : x.builder().add(apart, {x});
}

bool has_few_channels_of_image(Value x, size_t axis) {
  for (size_t other = x.rank() > 2 ? 1 : 0; other < x.rank(); ++other)
    if (other != axis && x.shape()[other].value().value_or(kMostChannels + 1) > kMostChannels)
      return false;
  const size_t count = flattened_sizes(x, axis).size();
  return count > 0 && x.rank() + count <= kMaxRank &&
         x.shape()[axis].value().value_or(kFewestPixels) >= kFewestPixels;
}

Value product_by_lines(Value a, Value b) {
  const size_t rank = a.rank();
  if (b.rank() != rank || !is_float(a.dtype()) || b.constant()) return {};
  const auto transposed = [&](Value x) { return swap_axes(x, rank - 2, rank - 1); };
  // A kernel computes whole rows, so the pixels become the rows.
  if (has_few_channels_of_image(b, rank - 1) &&
      a.size(-2).value().value_or(kMostChannels + 1) <= kMostChannels)
    return transposed(a.builder().add(MatMul(), {transposed(b), transposed(a)}));
  if (!has_few_channels_of_image(a, rank - 1) || !has_few_channels_of_image(b, rank - 2)) return {};
  // The lines' products must be far smaller than the operands.
  const Shape sizes = flattened_sizes(a, rank - 1);
  const int64_t rows = a.size(-2).constant();
  const int64_t columns = b.size(-1).constant();
  const int64_t line = std::min(sizes.back().value().value_or(kUsualLine), kFewestPixels);
  return 2 * rows * columns <= (rows + columns) * line ? sum_by_lines(a, b, sizes) : Value();
}

}  // namespace keel::core
