#include "import/onnx/operators/concat.h"

#include <algorithm>

#include "graph/dim_bounds.h"

namespace keel::core::onnx {
namespace {

bool has_no_elements(Value x) { return product(x.shape()).is(0); }

bool cannot_join(Value a, Value b, size_t axis) {
  if (a.rank() != b.rank()) return true;
  for (size_t other = 0; other < a.rank(); ++other)
    if (other != axis && provably_less(0, abs(a.shape()[other] - b.shape()[other]))) return true;
  return false;
}

// Whether it may turn out to be an empty start: nothing along `axis`, and any size along `other`.
// A size that is computed from others comes from a real tensor.
bool may_be_skipped(Value part, size_t axis, size_t other) {
  const Dim size = part.shape()[other];
  return !provably_less(0, part.shape()[axis]) &&
         (size.value() || (size.atom() && size.atom()->is_leaf()));
}

// The result's size along `other`. A number is preferred, as what follows may need one.
Dim joined_size(const Values& parts, size_t axis, size_t other) {
  const auto merit = [&](Value part) {
    if (part.shape()[axis].is(0)) return -1;
    return 2 * part.shape()[other].value().has_value() + !may_be_skipped(part, axis, other);
  };
  const Value best = std::ranges::max(parts, {}, merit);
  if (merit(best) != 0) return best.shape()[other];
  Expr size = index_value(best.shape()[other]);
  for (const Value& part : parts)
    if (const Expr own = index_value(part.shape()[other]); own != size)
      size = select(nonnegative(part.shape()[axis] - 1), own, size);
  return best.builder().size_from(size);
}

// Gives the parts that may be skipped the result's size along `other`.
void fit_skipped_parts(Values& parts, size_t axis, size_t other) {
  const Dim size = joined_size(parts, axis, other);
  for (Value& part : parts) {
    Shape shape = part.shape();
    if (shape[other] == size || !may_be_skipped(part, axis, other)) continue;
    part.builder().require().equal(
        min(shape[axis], abs(shape[other] - size)), 0,
        {"shape {} differs from {} in axis {}, along which it is not joined", shape, size,
         static_cast<int64_t>(other)});
    shape[other] = size;
    part = view(part, shape, [](const Index& at) { return at; });
  }
}

}  // namespace

Results concat_operator(const Call& call) {
  Values parts = call.inputs();
  for (const Value& part : parts)
    if (part.dtype() != parts[0].dtype())
      fail(Code::InvalidModel, "cannot join {} and {} tensors", parts[0].dtype(), part.dtype());
  const auto filled_part = std::ranges::find_if_not(parts, has_no_elements);
  const Value pattern = filled_part == parts.end() ? parts[0] : *filled_part;
  const size_t axis = to_axis(call.integer("axis"), pattern.rank());
  std::erase_if(
      parts, [&](Value part) { return has_no_elements(part) && cannot_join(part, pattern, axis); });
  if (std::ranges::all_of(parts, [&](Value part) { return part.rank() == pattern.rank(); }))
    for (size_t other = 0; other < pattern.rank(); ++other)
      if (other != axis) fit_skipped_parts(parts, axis, other);
  return concat(parts, axis);
}

}  // namespace keel::core::onnx
