// Operations that only move elements. Each is a View, so a chain of them copies nothing.
#pragma once

#include <functional>
#include <vector>

#include "graph/builder.h"

namespace keel::core {

// `source` gives the index into `x` of each output index.
Value view(Value x, const Shape& shape, const std::function<Index(const Index&)>& source);

// As `view`, for a Map's operand: each axis that `source` does not depend on gets size 1. If `x` is
// itself a View, its own repetitions count too.
Value broadcastable_view(Value x, Shape shape, Index source);

// The index into shape `from` of the element at `at` in shape `to`, counting both in row-major
// order.
Index reshaped_index(std::span<const Dim> at, std::span<const Dim> to, std::span<const Dim> from);
Value reshape(Value x, const Shape& shape);
// Output axis i is input axis `order[i]`.
Value transpose(Value x, const Axes& order);
Value swap_axes(Value x, size_t a, size_t b);
// `count` elements from `start`, `step` apart; the caller sees that they exist.
Value slice(Value x, size_t axis, const Dim& start, const Dim& count, const Dim& step = 1);
// Element `index` of an axis, which is dropped.
Value pick(Value x, size_t axis, const Dim& index);
Value insert_axis(Value x, size_t axis);
// A vector as [size, 1, ...], so that it broadcasts along `axis` of a tensor of this rank.
Value along_axis(Value vector, size_t axis, size_t rank);
// Zeros around each axis. A negative amount crops.
Value pad(Value x, const Shape& before, const Shape& after);
// Zeros at the end of one axis, up to `size`.
Value pad_to(Value x, size_t axis, const Dim& size);
Value concat(const Values& parts, size_t axis);

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);
Value broadcast_to(Value x, const Shape& shape);

}  // namespace keel::core
