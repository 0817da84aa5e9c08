// Layers that go through a sequence in parts, and hand their state from one run to the next.
#include <cmath>

#include "import/onnx/operators/control.h"
#include "import/onnx/operators/matrix.h"
#include "import/onnx/operators/reduction.h"
#include "import/onnx/operators/window.h"

namespace keel::core::onnx {
namespace {

// The state that input `which` gives, or zeros.
Value past_state(const Call& call, size_t which, const Shape& shape) {
  if (!call.optional(which)) return filled(call.builder(), {call[0].dtype(), shape}, 0);
  expect_shape(call[which], shape);
  return call[which];
}

Results causal_conv(const Call& call) {
  const Value x = call[0];
  expect_rank(x, 3, 3);
  const Window window{kernel_of(call, call[1]).back(), 1, call.integer("dilation", 1)};
  if (window.size < 1 || window.dilation < 1)
    fail(Code::InvalidModel, "the kernel's size and dilation must be positive");
  const Dim kept = window.span() - 1;
  const Value all = concat({past_state(call, 3, {x.size(0), x.size(1), kept}), x}, 2);
  Value y = add_conv({window}, call.number(x.size(1)), all, call[1], call.optional(2));
  if (call.choice("activation", {"none", "silu", "swish"}) > 0) y = call.as("Swish", {y}).first();
  return Values{y, slice(all, 2, x.size(2), kept)};
}

// From [batch, steps, heads * size] to [batch, steps, wanted, size], with neighbours sharing a
// head.
Value unpacked_heads(Value x, const Dim& heads, const Dim& wanted) {
  expect_rank(x, 3, 3);
  const Shape lead{x.size(0), x.size(1)};
  const Dim size = floor_div(x.size(2), heads);
  const Value own = reshape(cast(x, DType::F32), lead + Shape{heads, 1, size});
  return reshape(broadcast_to(own, lead + Shape{heads, floor_div(wanted, heads), size}),
                 lead + Shape{wanted, size});
}

Results linear_attention(const Call& call) {
  const int64_t query_heads = call.integer("q_num_heads");
  const int64_t key_heads = call.integer("kv_num_heads");
  const int64_t heads =
      call.integer("v_num_heads", 0) != 0 ? call.integer("v_num_heads") : key_heads;
  if (std::min({query_heads, key_heads, heads}) < 1)
    fail(Code::InvalidModel, "the numbers of heads must be positive");
  const Dim readers = std::max(query_heads, heads);
  const Value q = unpacked_heads(call[0], query_heads, readers);
  const Value k = unpacked_heads(call[1], key_heads, heads);
  const Value v = unpacked_heads(call[2], heads, heads);
  const Dim batch = q.size(0);
  const Dim steps = q.size(1);
  expect_shape(k, {batch, steps, heads, q.size(3)});
  expect_shape(v, {batch, steps, heads, v.size(3)});

  const size_t rule = call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  // One for each head, or else for each element of a key, or for all heads.
  const auto rates = [&](size_t input, const Dim& own_heads) {
    const Value each = unpacked_heads(call[input], own_heads, heads);
    expect_shape(each, {batch, steps, heads, each.size(3)});
    return each;
  };
  const Value decay = rule < 2 ? apply(Op::Exp, rates(4, heads)) : Value();
  const Value beta = rule % 2 == 0 ? rates(5, call.number(call[5].size(-1))) : Value();

  const Shape state_shape{batch, heads, k.size(3), v.size(3)};
  const Value past = past_state(call, 3, state_shape);
  const auto step = [&](const Dim& t, const Values& carried) {
    const auto column = [&](Value x) { return insert_axis(pick(x, 1, t), 3); };
    Value state = carried[0];
    if (decay) state = state * broadcast_to(column(decay), state_shape);
    Value update = insert_axis(pick(v, 1, t), 2);
    if (beta) update = column(beta) * (update - reduce(state * column(k), Op::Add, {2}));
    state = state + column(k) * update;
    const Value queries =
        reshape(pick(q, 1, t), {batch, heads, floor_div(readers, heads), q.size(3)});
    Iteration iteration{truth(true), {state}, {matmul(queries, state)}};
    if (call.wants(2)) iteration.scanned.push_back(state);
    return iteration;
  };
  const Values results = repeat(steps, {cast(past, DType::F32)}, step);

  double scale = call.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(call.number(q.size(3))));
  const Value y = reshape(swap_axes(results[1], 0, 1), {batch, steps, readers * v.size(3)});
  return Values{cast(times(y, scale), call[0].dtype()), cast(results[0], past.dtype()),
                call.wants(2) ? cast(swap_axes(results[2], 0, 1), past.dtype()) : Value()};
}

constexpr Operator kStreamingOperators[] = {
    {"CausalConvWithState", causal_conv, 4},
    {"LinearAttention", linear_attention, 6},
};

}  // namespace

std::span<const Operator> streaming_operators() { return kStreamingOperators; }

}  // namespace keel::core::onnx
