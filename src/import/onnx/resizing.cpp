#include "import/onnx/resizing.h"

#include <algorithm>

namespace keel::core::onnx {
namespace {

// Which input lists the result's sizes, if one does and it is a constant.
std::optional<size_t> target_input(const Operation& operation, const Items& inputs) {
  const std::string_view name = operation.op->name;
  const size_t input = name == "Reshape" ? 1 : name == "Resize" ? 3 : inputs.size();
  const Tensor* list =
      input < inputs.size() && inputs[input].tensor() ? inputs[input].tensor().constant() : nullptr;
  const bool is_list = list && list->dtype() == DType::I64 && list->count() > 0 &&
                       list->count() <= static_cast<int64_t>(kMaxRank);
  return is_list && inputs[0].tensor() ? std::optional(input) : std::nullopt;
}

Extents numbers_of(Value list) {
  Extents numbers(list.constant()->count());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = list.constant()->get(i).integer();
  return numbers;
}

// The next axes of the two shapes, from `in` and `out` on, that hold the same elements. Axes of one
// element are left out.
std::pair<Axes, Axes> next_group(const Extents& from, size_t& in, const Extents& to, size_t& out) {
  std::pair<Axes, Axes> group;
  int64_t held = 1;
  int64_t given = 1;
  while ((in < from.size() || out < to.size()) && (held != given || held == 1)) {
    const bool takes_input = in < from.size() && (held <= given || out == to.size());
    const size_t axis = takes_input ? in++ : out++;
    const int64_t size = (takes_input ? from : to)[axis];
    (takes_input ? held : given) *= size;
    if (size > 1) (takes_input ? group.first : group.second).push_back(axis);
  }
  return group;
}

template <typename Sizes>
Sizes at(const Sizes& shape, const Axes& axes) {
  Sizes picked;
  for (const size_t axis : axes) picked.push_back(shape[axis]);
  return picked;
}

}  // namespace

void Resizing::note(const Operation& operation, const Items& inputs, const Items& outputs) {
  const std::optional<size_t> target = target_input(operation, inputs);
  if (!is_rehearsing_ || !target) return;
  const auto from = fixed(inputs[0].tensor().shape());
  const auto to = fixed(outputs[0].tensor().shape());
  const Extents written = numbers_of(inputs[*target].tensor());
  if (from && to && element_count(*from) > 0 && written.size() == to->size())
    usual_[&operation] = {*from, *to, written};
}

void Resizing::adapt(const Operation& operation, Items& inputs) {
  const auto found = usual_.find(&operation);
  const std::optional<size_t> target = target_input(operation, inputs);
  if (is_rehearsing_ || found == usual_.end() || !target) return;
  const Usual& usual = found->second;
  const Shape from = inputs[0].tensor().shape();
  if (numbers_of(inputs[*target].tensor()) != usual.target || from.size() != usual.from.size())
    return;
  Shape to = from;
  if (operation.op->name == "Reshape")
    to = reshaped(usual, from);
  else
    for (size_t axis = 0; axis < to.size(); ++axis)
      to[axis] = floor_div(from[axis] * usual.to[axis], usual.from[axis]);
  inputs[*target] = vector_of(inputs[0].tensor().builder(), to);
}

Shape Resizing::reshaped(const Usual& usual, const Shape& from) {
  Shape to = to_shape(usual.to);
  for (size_t in = 0, out = 0; in < usual.from.size();) {
    const auto [sources, results] = next_group(usual.from, in, usual.to, out);
    const Shape joined = at(from, sources);
    if (joined == to_shape(at(usual.from, sources))) continue;
    if (sources.size() > 1) joined_[at(usual.from, sources)] = joined;
    if (const auto known = joined_.find(at(usual.to, results));
        known != joined_.end() && product(known->second) == product(joined)) {
      for (size_t i = 0; i < results.size(); ++i) to[results[i]] = known->second[i];
      continue;
    }
    // Where one side is split, the inner axes are a block's, which does not grow with the image.
    const auto inferred =
        std::ranges::find(results, -1, [&](size_t axis) { return usual.target[axis]; });
    const bool was_joined = std::ranges::any_of(
        joined_, [&](const auto& each) { return product(each.second) == product(joined); });
    if (results.size() > 1 && inferred == results.end() && was_joined)
      fail(Code::Unsupported, "it is not clear which axes of {} grow with the image", usual.to);
    const size_t growing = inferred != results.end() ? *inferred : results.front();
    to[growing] =
        floor_div(product(joined), element_count(at(usual.to, results)) / usual.to[growing]);
  }
  return to;
}

}  // namespace keel::core::onnx
