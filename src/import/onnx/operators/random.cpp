// Operators that draw random numbers. Each element is a hash of the run's key, the node, the
// iterations around it and its own position, so any tile and any device draws the same bits.
#include <bit>
#include <numbers>

#include "graph/primitives/row.h"
#include "graph/primitives/view.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

Expr word(uint64_t bits) {
  return constant(Scalar::of_integer(static_cast<int64_t>(bits)), DType::U64);
}

Expr without_low_bits(In x, uint64_t count) { return apply(Op::ShiftRight, x, word(count)); }

// SplitMix64 (Steele, Lea and Flood, 2014): output `position` of the stream that `key` starts.
Expr split_mix(In key, In position) {
  const auto folded = [](In x, uint64_t by) { return apply(Op::Xor, x, without_low_bits(x, by)); };
  const Expr state = key + (cast(position, DType::U64) + word(1)) * word(0x9e3779b97f4a7c15);
  return folded(folded(folded(state, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb),
                31);
}

// Dropout's is an integer, and the others' a float.
uint64_t own_seed(const Call& call) {
  return call.name() == "Dropout" ? call.integer("seed")
                                  : std::bit_cast<uint64_t>(call.real("seed"));
}

// A node's own `seed` takes the place of the engine's.
Value key_of_node(const Call& call) {
  Lowering& lowering = call.walk().lowering();
  if (!lowering.random_key)
    lowering.random_key = call.builder().add_input(kRandomKey, {DType::U64, {2}});
  Value key = map(
      [&](In seed, In run) {
        const Expr start = call.has("seed") ? word(own_seed(call)) : seed;
        return split_mix(split_mix(start, run), index_value(lowering.draws));
      },
      pick(lowering.random_key, 0, 0), pick(lowering.random_key, 0, 1));
  ++lowering.draws;
  for (const Dim& iteration : lowering.iterations)
    key = map([&](In outer) { return split_mix(outer, index_value(iteration)); }, key);
  return key;
}

// Each element is `formula` of 64 random bits.
Value drawn(const Call& call, const TensorType& type, const std::function<Expr(In bits)>& formula) {
  const Value positions = generate(call.builder(), {DType::I64, type.shape}, [&](const Index& at) {
    return index_value(dot(at, row_major_strides(type.shape)));
  });
  return map_all(
      {key_of_node(call), positions},
      [&](std::span<const Expr> in) { return formula(split_mix(in[0], in[1])); }, type.dtype);
}

// In [0, 1), from as many of the highest bits as the type holds.
Expr unit_fraction(In bits, DType type) {
  const bool is_double = type == DType::F64;
  const Expr whole =
      cast(without_low_bits(bits, is_double ? 11 : 40), is_double ? DType::I64 : DType::I32);
  return cast(whole, compute_type(type)) * (is_double ? 0x1p-53 : 0x1p-24);
}

Value uniform_fractions(const Call& call, const Shape& shape, DType type) {
  return drawn(call, {compute_type(type), shape},
               [&](In bits) { return unit_fraction(bits, type); });
}

// The Like forms take their shape, and by default their type, from an input.
TensorType type_to_draw(const Call& call) {
  const bool is_like = call.name().ends_with("Like");
  if (!is_like) call.attribute("shape");  // It has no default.
  const TensorType type{call.dtype("dtype", is_like ? call[0].dtype() : DType::F32),
                        is_like ? call[0].shape() : to_shape(call.integers("shape"))};
  if (!is_float(type.dtype)) fail(Code::InvalidModel, "it draws floats, not {}", type.dtype);
  if (type.rank() > kMaxRank) fail(Code::Unsupported, "more than {} axes", kMaxRank);
  for (const Dim& size : type.shape)
    call.require().nonnegative(size, {"shape {} is negative", type.shape});
  return type;
}

Results random_uniform(const Call& call) {
  const TensorType type = type_to_draw(call);
  const double low = call.real("low", 0);
  const double width = call.real("high", 1) - low;
  return drawn(call, type, [&](In bits) { return unit_fraction(bits, type.dtype) * width + low; });
}

// By the Box-Muller transform.
Results random_normal(const Call& call) {
  const TensorType type = type_to_draw(call);
  return drawn(call, type, [&](In bits) {
    const Expr radius = apply(Op::Sqrt, apply(Op::Log, 1 - unit_fraction(bits, type.dtype)) * -2);
    const Expr turns = unit_fraction(apply(Op::ShiftLeft, bits, word(32)), type.dtype);
    return radius * apply(Op::Cos, turns * (2 * std::numbers::pi)) * call.real("scale", 1) +
           call.real("mean", 0);
  });
}

Value probabilities_in(Value x) {
  if (!is_float(x.dtype())) fail(Code::InvalidModel, "expected a float tensor, got {}", x.dtype());
  return widened(x);
}

Results bernoulli(const Call& call) {
  const Value p = probabilities_in(call[0]);
  return cast(apply(Op::Less, uniform_fractions(call, p.shape(), p.dtype()), p),
              call.dtype("dtype", call[0].dtype()));
}

// A sample is the number of classes whose running total it has reached.
Results multinomial(const Call& call) {
  expect_rank(call[0], 2, 2);
  const Dim classes = call[0].size(1);
  const int64_t count = call.integer("sample_size", 1);
  call.require().nonnegative(min(classes, count) - 1, "it needs a class and a sample");
  const Value weights = call.builder().add(Softmax({1}), {probabilities_in(call[0])});
  const Value totals = insert_axis(running(weights, Op::Add, 1), 1);
  const Value reached =
      map([](In total, In all, In u) { return cast(total <= u * all, DType::I32); },
          slice(totals, 2, 0, classes - 1), slice(totals, 2, classes - 1, 1),
          uniform_fractions(call, {call[0].size(0), count, 1}, totals.dtype()));
  return cast(without_axes(reduce(reached, Op::Add, {2}), {2}), call.dtype("dtype", DType::I32));
}

Results dropout(const Call& call) {
  const Value x = call[0];
  const DType mask = call.opset() < 10 ? x.dtype() : DType::Bool;
  // Files of the first opsets that lack `is_test` are meant for inference too.
  const Expr trains = call.optional(2) ? cast(call.element_of(call[2]), DType::Bool)
                                       : truth(!call.flag("is_test", true));
  if (trains.is(0))
    return Values{
        x, call.wants(1) ? broadcast_to(scalar(call.builder(), 1, mask), x.shape()) : Value()};

  const DType type = probabilities_in(x).dtype();
  const Value given = call.optional(1) ? cast(Call::as_scalar(call[1]), type)
                                       : scalar(call.builder(), call.real("ratio", 0.5), type);
  const Value ratio = map([&](In share) { return select(trains, share, number(0, type)); }, given);
  const Value kept = apply(Op::LessEqual, ratio, uniform_fractions(call, x.shape(), type));
  const auto thinned = [&](In value, In share, In stays) {
    return select(stays, value / (1 - share), number(0, type));
  };
  return Values{map(thinned, x, ratio, kept), cast(kept, mask)};
}

constexpr Operator kRandomOperators[] = {
    {"RandomUniform", random_uniform, 0},
    {"RandomUniformLike", random_uniform},
    {"RandomNormal", random_normal, 0},
    {"RandomNormalLike", random_normal},
    {"Bernoulli", bernoulli},
    {"Multinomial", multinomial},
    {"Dropout", dropout, 3},
};

}  // namespace

std::span<const Operator> random_operators() { return kRandomOperators; }

}  // namespace keel::core::onnx
