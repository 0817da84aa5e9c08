// Convolution, for the operators that are built on it.
#pragma once

#include "graph/primitives/window.h"
#include "import/onnx/operator.h"

namespace keel::core::onnx {

// With the attributes that `call` has as a Conv would. The bias may be null.
Value convolve(const Call& call, Value x, Value weights, Value bias);

Results conv_transpose(const Call& call);

// What the two share.

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };
AutoPad auto_pad(const Call& call);
Extents kernel_of(const Call& call, Value weights);
// As the attributes give them, before any automatic padding.
Windows declared_windows(const Call& call, const Extents& kernel);
// An odd amount has its larger half at the end only for SAME_UPPER.
void split_padding(const Call& call, const Dim& total, Window& window);
Value add_conv(const Windows& windows, int64_t groups, Value x, Value weights, Value bias);
// A View whose elements are zero where a condition is negative.
Value masked_view(Value x, const Shape& shape, const Index& source, std::vector<Dim> conditions);

}  // namespace keel::core::onnx
