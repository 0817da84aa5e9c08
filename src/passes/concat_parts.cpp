#include "passes/concat_parts.h"

#include "graph/movement.h"
#include "graph/primitives/view.h"
#include "passes/float_weights.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

bool joins_along(Value x, size_t axis) { return x.as<Concat>() && x.as<Concat>()->axis == axis; }

}  // namespace

std::vector<ConcatPart> input_parts(const MatrixNode& layer, int depth) {
  const size_t axis = layer.channel_axis();
  if (!can_regroup(layer) || (layer.conv && layer.conv->groups != 1) || !joins_along(layer.x, axis))
    return {};
  Values values{layer.x};
  for (; depth > 0; --depth) {
    Values finer;
    for (const Value& value : values)
      for (const Value& part : joins_along(value, axis) ? inputs_of(value) : Values{value})
        finer.push_back(part);
    values = std::move(finer);
  }
  std::vector<ConcatPart> parts;
  for (const Value& value : values) {
    // Sizes that are only required to be equal may be written differently.
    TensorType type = value.type();
    const int64_t channels = type.shape[axis].value().value_or(0);
    type.shape[axis] = layer.x.shape()[axis];
    if (channels == 0 || type != layer.x.type()) return {};
    const int64_t first = parts.empty() ? 0 : parts.back().channels.end;
    parts.push_back({value, {first, first + channels}});
  }
  return parts;
}

Value weights_for(const MatrixNode& layer, std::span<const ConcatPart> parts) {
  const size_t axis = layer.weights_in_axis();
  Values slices;
  for (const ConcatPart& part : parts)
    slices.push_back(slice(layer.weights, axis, part.channels.begin, part.channels.size()));
  return concat(slices, axis);
}

MatrixNode restricted_to(MatrixNode layer, std::span<const ConcatPart> parts, Value weights) {
  Values values;
  for (const ConcatPart& part : parts) values.push_back(part.value);
  layer.x = concat(values, layer.channel_axis());
  layer.weights = weights;
  return layer;
}

MatrixNode sum_over(const MatrixNode& layer, const ConcatPart& part) {
  return {.conv = layer.conv, .x = part.value, .weights = weights_for(layer, {&part, 1})};
}

}  // namespace keel::core
