#include "unit/layers.h"

#include "passes/rewrite.h"

#include <numbers>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/resize.h"
#include "graph/primitives/row.h"

namespace keel::core::test {

Window window(int64_t size, int64_t stride, int64_t dilation) {
  const int64_t pad = (size - 1) / 2 * dilation;
  return {size, stride, dilation, pad, pad};
}

Value conv(Maker& m, Value x, int64_t filters, const Window& each, int64_t groups) {
  Extents shape(x.rank(), each.size);
  shape[0] = filters;
  shape[1] = x.size(1).constant() / groups;
  return m.builder.add(Conv(Windows(x.rank() - 2, each), groups, {.bias = true}),
                       {x, m.weights(shape, element_count(shape) / filters), m.weights({filters})});
}

Value matmul(Value a, Value b) { return a.builder().add(MatMul(), {a, b}); }

Value linear(Maker& m, Value x, int64_t columns) {
  const int64_t depth = x.size(-1).constant();
  return matmul(x, m.weights({depth, columns}, depth)) + m.weights({columns});
}

Value relu(Value x) {
  return map([](const Expr& v) { return maximum(v, 0); }, x);
}

Value leaky(Value x) {
  return map([](const Expr& v) { return select(v < 0, v * 0.1, v); }, x);
}

Value constant_like(Value x, double value) { return scalar(x.builder(), value, x.dtype()); }

Value batch_norm(Maker& m, Value x) {
  const Extents shape{x.size(1).constant(), 1, 1};
  return map([](const Expr& v, const Expr& a, const Expr& b) { return v * a + b; }, x,
             m.weights(shape), m.weights(shape));
}

Value pool(Value x, Pool::Kind kind, const Window& each) {
  return x.builder().add(Pool(kind, Windows(x.rank() - 2, each)), {x});
}

Value with_pool_inside(Value convolution) {
  Conv layer = *convolution.as<Conv>();
  layer.is_pooled = true;
  return convolution.builder().add(layer, inputs_of(convolution));
}

Value reduce(Value x, Op op, Axes axes, bool mean) {
  return x.builder().add(Reduce(op, std::move(axes), mean), {x});
}

Value compacted(Value flags, const Dim& most) {
  const Value found = flags.builder().add(Compact(most), {flags});
  const Value places =
      generate(flags.builder(), found.type(), [](const Index& at) { return index_value(at[0]); });
  return map([](const Expr& x, const Expr& place,
                const Expr& count) { return select(place <= count, x, index_value(0)); },
             found, places, slice(found, 0, 0, 1));
}

Value softmax(Value x, size_t axis) { return x.builder().add(Softmax({axis}), {x}); }

Value resize(Value x, Filter::Kind kind, int64_t up, int64_t down) {
  std::vector<Resize::Axis> axes;
  for (const int64_t axis : {2, 3}) {
    const Dim size = floor_div(x.size(axis) * up, down);
    const double step = static_cast<double>(down) / static_cast<double>(up);
    Expr position = (real_value(axis_variable(axis, size)) + 0.5) * step;
    position = kind == Filter::Kind::Nearest ? apply(Op::Floor, position) : position - 0.5;
    axes.push_back({static_cast<size_t>(axis), size, position, {}, Filter{kind}.taps()});
  }
  return x.builder().add(Resize(axes, {kind}, false), {x});
}

Value layer_norm(Maker& m, Value x) {
  const Axes last{x.rank() - 1};
  const Value centred = x - reduce(x, Op::Add, last, true);
  const Value variance = reduce(apply(Op::Pow, centred, constant_like(x, 2)), Op::Add, last, true);
  const Extents width{x.size(-1).constant()};
  return centred / apply(Op::Sqrt, variance + constant_like(x, 1e-5)) * m.weights(width) +
         m.weights(width);
}

Value gelu(Value x) {
  const Value erf = apply(Op::Erf, x / constant_like(x, std::numbers::sqrt2));
  return x * (erf + constant_like(x, 1)) * constant_like(x, 0.5);
}

Value attention(Maker& m, Value x, int64_t heads, Value mask) {
  const int64_t width = x.size(-1).constant();
  const Value merged =
      transpose(reshape(linear(m, x, 3 * width), {x.size(0), x.size(1), 3, heads, width / heads}),
                {2, 0, 3, 1, 4});
  Value scores =
      matmul(pick(merged, 0, 0) * constant_like(x, 0.4), swap_axes(pick(merged, 0, 1), 2, 3));
  if (mask) scores = scores + mask;
  const Value mixed = matmul(softmax(scores, 3), pick(merged, 0, 2));
  return linear(m, reshape(swap_axes(mixed, 1, 2), x.shape()), width);
}

Value transformer(Maker& m, Value x) {
  x = x + attention(m, layer_norm(m, x), 2);
  return x + linear(m, gelu(linear(m, layer_norm(m, x), 48)), x.size(-1).constant());
}

Value residual_block(Maker& m, Value x) {
  const Value inner = relu(batch_norm(m, conv(m, x, 8, window(1))));
  return relu(batch_norm(m, conv(m, inner, x.size(1).constant(), window(3))) + x);
}

}  // namespace keel::core::test
