// Composing and inverting Views, so that other nodes can change places with them.
#pragma once

#include "graph/builder.h"
#include "graph/primitives/view.h"

namespace keel::core {

// `outer` of `x` as one View, if `x` is a View and the two are not too intricate. Otherwise null.
Value merge_views(const View& outer, Value x);
// As View::inverse, but the View may instead merge axes, as one from pixels to tokens does.
std::optional<Index> inverse_of(const View& view, const Shape& input);

// The value that a chain of Views without conditions reads, and the one View that the chain is.
std::pair<Value, View> behind_views(Value x);

// The View's axis that is the whole of its input's `axis`, if no other index or condition uses it.
std::optional<size_t> axis_kept_whole(const View& view, const Shape& input, size_t axis);

// The View of `x`, which has another size along `axis`, which the View keeps whole as `kept`.
Value with_axis_resized(View view, Value x, size_t axis, size_t kept);

}  // namespace keel::core
