#include "import/onnx/sequence.h"

#include <algorithm>

#include "graph/control.h"
#include "graph/elementwise.h"
#include "graph/movement.h"

namespace keel::core::onnx {
namespace {

Sequence stack_of_one(Value element) { return Sequence::of_stack(insert_axis(element, 0)); }

Sequence part_of_stack(Sequence whole, const Dim& start, const Dim& count) {
  whole.stack = slice(whole.stack, 0, start, count);
  for (Value& sizes : whole.sizes)
    if (sizes) sizes = slice(sizes, 0, start, count);
  return whole;
}

Sequence joined_stacks(std::vector<Sequence> parts) {
  Sequence whole = parts.front();
  std::erase_if(parts, [](const Sequence& part) { return part.length().is(0); });
  if (parts.empty()) return whole;
  whole = parts.front();
  for (const Sequence& part : parts) expect_stackable(whole.sizes.size(), part.sizes.size());

  for (size_t axis = 0; axis < whole.sizes.size(); ++axis) {
    const auto room = [&](const Sequence& part) { return part.stack.shape()[axis + 1]; };
    const auto is_alike = [&](const Sequence& part) {
      return !part.sizes[axis] && room(part) == room(whole);
    };
    if (std::ranges::all_of(parts, is_alike)) continue;
    Values sizes;
    Dim largest = room(whole);
    for (const Sequence& part : parts) {
      sizes.push_back(part.sizes_along(axis));
      largest = max(largest, room(part));
    }
    whole.sizes[axis] = concat(sizes, 0);
    for (Sequence& part : parts) part.stack = pad_to(part.stack, axis + 1, largest);
  }
  Values stacks(parts.size());
  std::ranges::transform(parts, stacks.begin(), &Sequence::stack);
  whole.stack = concat(stacks, 0);
  return whole;
}

}  // namespace

void expect_stackable(size_t rank, size_t other_rank) {
  if (rank != other_rank)
    fail(Code::Unsupported, "a sequence that the run builds from tensors of ranks {} and {}", rank,
         other_rank);
}

Value Sequence::at(const Dim& index) const {
  if (length().is(0)) fail(Code::InvalidModel, "the sequence is empty");
  if (!stack) return elements[index.constant()];
  Value element = pick(stack, 0, index);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    if (sizes[axis])
      element =
          slice(element, axis, 0, measure(pick(sizes[axis], 0, index), element.shape()[axis])[0]);
  return element;
}

Value Sequence::sizes_along(size_t axis) const {
  if (sizes[axis]) return sizes[axis];
  return generate(stack.builder(), {DType::I64, {length()}},
                  [&](const Index&) { return index_value(stack.shape()[axis + 1]); });
}

Sequence Sequence::stacked() const {
  if (elements.empty()) return *this;
  std::vector<Sequence> parts(elements.size());
  std::ranges::transform(elements, parts.begin(), stack_of_one);
  return joined_stacks(std::move(parts));
}

Sequence Sequence::spliced(const Dim& start, const Dim& count, const Values& others) const {
  if (length().is(0)) return {others.empty() ? dtype : others.front().dtype(), others};
  if (!stack && start.value() && count.value()) {
    Sequence result = *this;
    const auto first = result.elements.begin() + start.constant();
    result.elements.insert(result.elements.erase(first, first + count.constant()), others.begin(),
                           others.end());
    return result;
  }
  const Sequence whole = stacked();
  std::vector<Sequence> parts{part_of_stack(whole, 0, start)};
  std::ranges::transform(others, std::back_inserter(parts), stack_of_one);
  parts.push_back(part_of_stack(whole, start + count, length() - start - count));
  return joined_stacks(std::move(parts));
}

}  // namespace keel::core::onnx
