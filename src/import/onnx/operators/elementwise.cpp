// Arithmetic, logic, activations and casts: each is one Map.
#include "import/onnx/operators/elementwise.h"

#include <cmath>
#include <numbers>

namespace keel::core::onnx {
namespace {

using In = const Expr&;

Expr zero_like(In x) { return number(0, x->type); }

Expr relu(In x) { return maximum(x, 0); }
Expr leaky_relu(In x, const ExprOrNumber& slope) {
  return select(x < 0, combine(Op::Mul, x, slope), x);
}
Expr hard_sigmoid(In x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }
Expr elu(In x, double alpha) { return select(x < 0, (apply(Op::Exp, x) - 1) * alpha, x); }
Expr softsign(In x) { return x / (apply(Op::Abs, x) + 1); }
Expr swish(In x, double alpha) { return x * apply(Op::Sigmoid, x * alpha); }
Expr exact_gelu(In x) { return apply(Op::Gelu, x); }
Expr tanh_gelu(In x) {
  const Expr inner = (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi);
  return x * 0.5 * (apply(Op::Tanh, inner) + 1);
}

// For formulas with fractions in them, which an integer type would silently truncate.
Value floats(Value x) {
  if (!is_float(x.dtype())) fail(Code::InvalidModel, "expected a float tensor, got {}", x.dtype());
  return x;
}

void expect_same_type(Value a, Value b) {
  if (a.dtype() != b.dtype())
    fail(Code::InvalidModel, "operands of types {} and {} do not match", a.dtype(), b.dtype());
}

// The operator that is `formula` of its one float input, and of its attributes.
template <Expr (*kFormula)(In, const Call&)>
Results activation(const Call& call) {
  return map_all({floats(call[0])},
                 [&](std::span<const Expr> in) { return kFormula(in[0], call); });
}

template <Op kOp>
Results unary(const Call& call) {
  return apply(kOp, call[0]);
}

Value combined(Op op, Value a, Value b) {
  expect_same_type(a, b);
  return apply(op, a, b);
}

template <Op kOp>
Results binary(const Call& call) {
  return combined(kOp, call[0], call[1]);
}

template <Op kOp>
Results swapped(const Call& call) {
  return combined(kOp, call[1], call[0]);
}

template <Op kOp>
Results variadic(const Call& call) {
  Value total;
  for (const Value& input : call.inputs()) total = total ? combined(kOp, total, input) : input;
  return total;
}

Results mean(const Call& call) {
  Value sum;
  for (const Value& input : call.inputs()) sum = sum ? sum + input : widened(floats(input));
  const auto count = static_cast<double>(call.inputs().size());
  return cast(map([&](In x) { return x / count; }, sum), call[0].dtype());
}

Results pow(const Call& call) {
  const DType base = call[0].dtype();
  const DType type = is_float(base)              ? compute_type(base)
                     : is_float(call[1].dtype()) ? DType::F64
                                                 : base;
  return map_all(
      {call[0], call[1]},
      [&](std::span<const Expr> in) {
        return cast(power(cast(in[0], type), cast(in[1], type)), compute_type(base));
      },
      base);
}

Results modulo(const Call& call) {
  if (call.flag("fmod")) return binary<Op::Rem>(call);
  expect_same_type(call[0], call[1]);
  // The result takes the divisor's sign.
  return map(
      [](In a, In b) {
        const Expr rest = apply(Op::Rem, a, b);
        return select(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest);
      },
      call[0], call[1]);
}

Results bit_shift(const Call& call) {
  call.attribute("direction");  // It has no default.
  const bool left = call.choice("direction", {"LEFT", "RIGHT"}) == 0;
  const Op op = left ? Op::ShiftLeft : Op::ShiftRight;
  if (!is_signed_integer(call[0].dtype())) return combined(op, call[0], call[1]);
  expect_same_type(call[0], call[1]);
  // As an unsigned number, a negative amount shifts everything out.
  const auto signed_shift = [&](In x, In by) {
    const auto shifted = [&](In bits) {
      return cast(apply(op, cast(bits, DType::U64), cast(by, DType::U64)), x->type);
    };
    return left ? shifted(x) : select(x < 0, ~shifted(~x), shifted(x));
  };
  return map(signed_shift, call[0], call[1]);
}

Results clip(const Call& call) {
  Values inputs{call[0]};
  std::vector<Op> ops;
  for (const auto& [input, name, op] : {std::tuple{1, "min", Op::Max}, {2, "max", Op::Min}}) {
    const Value bound = call.has(name) ? scalar(call.builder(), call.real(name), call[0].dtype())
                                       : call.optional(input);
    if (!bound) continue;
    inputs.push_back(Call::as_scalar(bound));
    ops.push_back(op);
  }
  return map_all(inputs, [&](std::span<const Expr> in) {
    Expr x = in[0];
    for (size_t i = 0; i < ops.size(); ++i) x = apply(ops[i], x, in[i + 1]);
    return x;
  });
}

Results prelu(const Call& call) {
  const Value slope = call[1];
  const bool fits = broadcasts_to(slope.shape(), call[0].shape());
  return map([](In x, In by) { return leaky_relu(x, by); }, call[0],
             fits ? slope : broadcast_to(slope, call[0].shape()));
}

Results sign(const Call& call) {
  return map(
      [](In x) { return select(x > 0, number(1, x->type), select(x < 0, number(-1, x->type), x)); },
      call[0]);
}

Results shrink(const Call& call) {
  const double bias = call.real("bias", 0);
  const double lambda = call.real("lambd", 0.5);
  const Value x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::F64);
  const auto shrunk = [&](In v) {
    return select(v < -lambda, v + bias, select(v > lambda, v - bias, zero_like(v)));
  };
  return cast(map(shrunk, x), call[0].dtype());
}

// Later opsets define it for floats alone.
Results erf(const Call& call) {
  const Value x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::F64);
  return cast(apply(Op::Erf, x), call[0].dtype());
}

Expr is_infinite(In x, const Call& call) {
  return (truth(call.flag("detect_positive", true)) & equal(x, HUGE_VAL)) |
         (truth(call.flag("detect_negative", true)) & equal(x, -HUGE_VAL));
}

Expr selu(In x, const Call& call) {
  return elu(x, call.real("alpha", 1.67326319217681884765625)) *
         call.real("gamma", 1.05070102214813232421875);
}

Expr celu(In x, const Call& call) {
  const double alpha = call.real("alpha", 1);
  return relu(x) + minimum((apply(Op::Exp, x / alpha) - 1) * alpha, 0);
}

Expr scaled_swish(In x, const Call& call) { return swish(x, call.real("alpha", 1)); }

Expr gelu(In x, const Call& call) {
  return call.choice("approximate", {"none", "tanh"}) == 0 ? exact_gelu(x) : tanh_gelu(x);
}

template <Expr (*kGelu)(In)>
Results biased_gelu(const Call& call) {
  return map(kGelu, floats(call.optional(1) ? call[0] + call[1] : call[0]));
}

Results where_operator(const Call& call) {
  expect_same_type(call[1], call[2]);
  return where(call[0], call[1], call[2]);
}

// Formulas see a float16 as a float32, so its 16 bits are worked out from that one's 32.
constexpr double kLeastFloat16 = 0x1p-24;
constexpr int kExtraMantissa = 1 << 13;
constexpr int kExtraBias = (127 - 15) << 10;

Expr float16_bits(In x) {
  const Expr wide = apply(Op::Reinterpret, x);
  const Expr size = apply(Op::Abs, x);
  const Expr shortened = (wide & 0x7fffffff) / kExtraMantissa;
  const Expr rest = select(size < 0x1p-14, cast(size / kLeastFloat16, DType::I32),
                           select(size < HUGE_VAL, shortened - kExtraBias, shortened & 0x7fff));
  return select(wide < 0, rest | 0x8000, rest);
}

Expr float16_of(In bits) {
  const Expr rest = bits & 0x7fff;
  const Expr wide =
      select(rest < 0x400, apply(Op::Reinterpret, cast(rest, DType::F32) * kLeastFloat16),
             select(rest < 0x7c00, rest + kExtraBias, rest + 2 * kExtraBias) * kExtraMantissa);
  return apply(Op::Reinterpret, select(bits < 0, wide | -0x1p31, wide));
}

// The signed integer with the bits of `x`, of which `type` is the stored form.
Expr bits_of(In x, DType type) {
  if (type == DType::F16) return cast(float16_bits(x), DType::I16);
  if (type == DType::BF16)
    return cast((apply(Op::Reinterpret, x) & -0x10000) / 0x10000, DType::I16);
  return is_float(type) ? apply(Op::Reinterpret, x) : x;
}

Expr from_bits(In bits, DType type) {
  if (!is_float(type)) return cast(bits, type);
  if (!is_half(type)) return apply(Op::Reinterpret, cast(bits, reinterpretation_of(type)));
  const Expr wide = cast(cast(bits, DType::I16), DType::I32);
  return type == DType::F16 ? float16_of(wide) : apply(Op::Reinterpret, wide * 0x10000);
}

Results converted(const Call& call, const ElementType& to) {
  if (!to.narrow) return cast(call[0], to.dtype);
  const bool saturates = call.flag("saturate", true);
  const auto rounding = PowerRounding(call.choice("round_mode", {"up", "down", "nearest"}));
  const auto formula = [&](std::span<const Expr> in) {
    return narrowed(in[0], *to.narrow, saturates, rounding);
  };
  return Item(map_all({call[0]}, formula, to.dtype), to.narrow);
}

// The activation of its first input, times its second.
template <Expr (*kGate)(In, const Call&)>
Results gated(const Call& call) {
  expect_same_type(call[0], call[1]);
  expect_shape(call[1], call[0].shape());
  return map([&](In a, In b) { return kGate(a, call) * b; }, floats(call[0]), call[1]);
}

using C = const Call&;

constexpr Operator kElementwiseOperators[] = {
    {"Add", binary<Op::Add>, 2, 7},
    {"Sub", binary<Op::Sub>, 2, 7},
    {"Mul", binary<Op::Mul>, 2, 7},
    {"Div", binary<Op::Div>, 2, 7},
    {"Pow", pow, 2, 7},
    {"Mod", modulo, 2},
    {"Sum", variadic<Op::Add>, Operator::kVariadic},
    {"Min", variadic<Op::Min>, Operator::kVariadic},
    {"Max", variadic<Op::Max>, Operator::kVariadic},
    {"Mean", mean, Operator::kVariadic},

    {"Equal", binary<Op::Equal>, 2, 7},
    {"Less", binary<Op::Less>, 2, 7},
    {"LessOrEqual", binary<Op::LessEqual>, 2},
    {"Greater", swapped<Op::Less>, 2, 7},
    {"GreaterOrEqual", swapped<Op::LessEqual>, 2},
    {"And", binary<Op::And>, 2, 7},
    {"Or", binary<Op::Or>, 2, 7},
    {"Xor", binary<Op::Xor>, 2, 7},
    {"Not", unary<Op::Not>},
    {"BitwiseAnd", binary<Op::And>, 2},
    {"BitwiseOr", binary<Op::Or>, 2},
    {"BitwiseXor", binary<Op::Xor>, 2},
    {"BitwiseNot", unary<Op::Not>},
    {"BitShift", bit_shift, 2},
    {"Where", where_operator, 3},
    {"IsInf", activation<is_infinite>},
    {"IsNaN", activation<[](In x, C) { return ~equal(x, x); }>},

    {"Abs", unary<Op::Abs>},
    {"Neg", unary<Op::Neg>},
    {"Sign", sign},
    {"Floor", unary<Op::Floor>},
    {"Ceil", unary<Op::Ceil>},
    {"Round", unary<Op::Round>},
    {"Reciprocal", activation<[](In x, C) { return 1 / x; }>},
    {"Sqrt", unary<Op::Sqrt>},
    {"Exp", unary<Op::Exp>},
    {"Log", unary<Op::Log>},
    {"Erf", erf},
    {"Sin", unary<Op::Sin>},
    {"Cos", unary<Op::Cos>},
    {"Tan", unary<Op::Tan>},
    {"Asin", unary<Op::Asin>},
    {"Acos", unary<Op::Acos>},
    {"Atan", unary<Op::Atan>},
    {"Sinh", unary<Op::Sinh>},
    {"Cosh", unary<Op::Cosh>},
    {"Tanh", unary<Op::Tanh>},
    {"Asinh", unary<Op::Asinh>},
    {"Acosh", unary<Op::Acosh>},
    {"Atanh", unary<Op::Atanh>},

    {"Relu", [](C call) -> Results { return map(relu, call[0]); }},
    {"Clip", clip, 3},
    {"PRelu", prelu, 2, 7},
    {"Sigmoid", unary<Op::Sigmoid>},
    {"Softplus", unary<Op::Softplus>},
    {"Shrink", shrink},
    {"Selu", activation<selu>, 1, 6},
    {"Celu", activation<celu>},
    {"Gelu", activation<gelu>},
    {"Elu", activation<[](In x, C call) { return elu(x, call.real("alpha", 1)); }>},
    {"Swish", activation<scaled_swish>},
    {"SwiGLU", gated<scaled_swish>, 2},
    {"GeGLU", gated<gelu>, 2},
    {"LeakyRelu", activation<[](In x, C call) { return leaky_relu(x, call.real("alpha", 0.01)); }>},
    {"HardSigmoid", activation<[](In x, C call) {
       return hard_sigmoid(x, call.real("alpha", 0.2), call.real("beta", 0.5));
     }>},
    {"HardSwish", activation<[](In x, C) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }>},
    {"Mish", activation<[](In x, C) { return x * apply(Op::Tanh, apply(Op::Softplus, x)); }>},
    {"Softsign", activation<[](In x, C) { return softsign(x); }>},
    {"ThresholdedRelu",
     activation<[](In x, C call) { return select(x > call.real("alpha", 1), x, zero_like(x)); }>},
    {"com.microsoft.Gelu", unary<Op::Gelu>},
    {"com.microsoft.BiasGelu", biased_gelu<exact_gelu>, 2},
    {"com.microsoft.FastGelu", biased_gelu<tanh_gelu>, 2},
    {"com.microsoft.QuickGelu",
     activation<[](In x, C call) { return swish(x, call.real("alpha", 1.702)); }>},

    {"Cast", [](C call) -> Results { return converted(call, call.element_type("to")); }, 1, 6},
    {"CastLike", [](C call) -> Results { return converted(call, call.type_of(1)); }, 2},
    {"BitCast", [](C call) -> Results { return reinterpreted(call[0], call.dtype("to")); }},
};

}  // namespace

std::span<const Operator> elementwise_operators() { return kElementwiseOperators; }

Expr saturated(const Expr& x, DType type) {
  const auto limit = [&](Op op) { return to_real(identity_of(op, type), type); };
  return cast(clamp(x, limit(Op::Max), limit(Op::Min)), type);
}

Value reinterpreted(Value x, DType to) {
  const DType from = x.dtype();
  if (size_of(from) != size_of(to)) fail(Code::InvalidModel, "{} and {} differ in width", from, to);
  if (from == to) return x;
  return map_all(
      {x}, [&](std::span<const Expr> in) { return from_bits(bits_of(in[0], from), to); }, to);
}

Expr activated(const Expr& v, std::string_view name, const std::vector<double>& parameters) {
  const auto parameter = [&](size_t i) {
    if (i >= parameters.size()) fail(Code::InvalidModel, "activation {} lacks a parameter", name);
    return parameters[i];
  };
  if (name == "Relu") return relu(v);
  if (name == "LeakyRelu") return leaky_relu(v, parameter(0));
  if (name == "Clip") return clamp(v, parameter(0), parameter(1));
  if (name == "HardSigmoid") return hard_sigmoid(v, parameter(0), parameter(1));
  if (name == "Sigmoid") return apply(Op::Sigmoid, v);
  if (name == "Tanh") return apply(Op::Tanh, v);
  if (name == "Affine") return v * parameter(0) + parameter(1);
  if (name == "ThresholdedRelu") return select(v > parameter(0), v, zero_like(v));
  if (name == "ScaledTanh") return apply(Op::Tanh, v * parameter(1)) * parameter(0);
  if (name == "Elu") return elu(v, parameter(0));
  if (name == "Selu") return elu(v, parameter(0)) * parameter(1);
  if (name == "Softsign") return softsign(v);
  if (name == "Softplus") return apply(Op::Softplus, v);
  fail(Code::Unsupported, "the activation \"{}\"", name);
}

Value fused_activation(Value x, std::string_view name, const std::vector<double>& parameters) {
  return name.empty() ? x : map([&](In v) { return activated(v, name, parameters); }, floats(x));
}

}  // namespace keel::core::onnx
