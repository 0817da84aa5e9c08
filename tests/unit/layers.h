// The parts that test networks are made of, with seeded weights.
#pragma once

#include "graph/primitives/interpolation.h"
#include "graph/primitives/pool.h"
#include "unit/cases.h"

namespace keel::core::test {

Window window(int64_t size, int64_t stride = 1, int64_t dilation = 1);
Value conv(Maker& m, Value x, int64_t filters, const Window& each, int64_t groups = 1);
Value matmul(Value a, Value b);
Value linear(Maker& m, Value x, int64_t columns);
Value relu(Value x);
Value leaky(Value x);
Value constant_like(Value x, double value);
Value batch_norm(Maker& m, Value x);
Value pool(Value x, Pool::Kind kind, const Window& each);
// The same convolution, with a 2 x 2 max pool inside it. The CPU backend cannot run that.
Value with_pool_inside(Value convolution);
Value reduce(Value x, Op op, Axes axes, bool mean = false);
// Compact's result, with zeros where that is unspecified.
Value compacted(Value flags, const Dim& most);
Value softmax(Value x, size_t axis);
Value resize(Value x, Filter::Kind kind, int64_t up, int64_t down);

// The next three are written out as exporters write them.
Value layer_norm(Maker& m, Value x);
Value gelu(Value x);
Value attention(Maker& m, Value x, int64_t heads, Value mask = {});

Value transformer(Maker& m, Value x);
Value residual_block(Maker& m, Value x);

}  // namespace keel::core::test
