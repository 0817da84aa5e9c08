// Quantised operators. Products are summed in int32, so results are exact.
#include <algorithm>

#include "import/onnx/operators/elementwise.h"
#include "import/onnx/operators/matrix.h"
#include "import/onnx/operators/packed_weights.h"
#include "import/onnx/operators/reduction.h"
#include "import/onnx/operators/window.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

// A scale or zero point, shaped to broadcast to `x`: one in all, or a vector along `axis`.
Value spread(Value parameter, Value x, int64_t axis) {
  if (product(parameter.shape()).is(1)) return Call::as_scalar(parameter);
  if (parameter.rank() > 1) return broadcast_to(parameter, x.shape());
  return along_axis(broadcast_to(parameter, {x.size(axis)}), to_axis(axis, x.rank()), x.rank());
}

// The same for QuantizeLinear and DequantizeLinear, which can also have one for each block.
Value parameter(const Call& call, size_t input) {
  const Value x = call[0];
  const int64_t block = call.integer("block_size", 0);
  if (block < 0) fail(Code::InvalidModel, "block_size must not be negative");
  if (block == 0) return spread(call[input], x, call.integer("axis", 1));
  const size_t axis = to_axis(call.integer("axis", 1), x.rank());
  Shape blocks = x.shape();
  blocks[axis] = ceil_div(blocks[axis], block);
  expect_shape(call[input], blocks);
  return view(call[input], x.shape(), [&](Index at) {
    at[axis] = floor_div(at[axis], block);
    return at;
  });
}

void expect_quantised(DType type) {
  if (is_float(type) || type == DType::Bool || size_of(type) > 4)
    fail(Code::InvalidModel, "{} is no quantised type", type);
}

// Rounds `steps`, adds the zero point, and saturates to its type.
Expr quantised(In steps, In zero_point) {
  expect_quantised(zero_point->type);
  return saturated(apply(Op::Round, steps) + cast(zero_point, steps->type), zero_point->type);
}

// The same for a narrow type, of which a float only saturates if it is asked to.
Expr quantised(In steps, In zero_point, const NarrowType& type, bool saturates) {
  const Expr zero = cast(zero_point, steps->type);
  if (is_float(type.holder)) return narrowed(steps + zero, type, saturates);
  return cast(clamp(apply(Op::Round, steps) + zero, type.lowest(), type.largest), type.holder);
}

// `divided_as` is the type that the quotient is rounded to.
Value quantize(Value x, Value scale, Value zero_point, DType divided_as,
               const NarrowType* narrow = nullptr, bool saturates = true) {
  const auto formula = [&](std::span<const Expr> in) {
    const Expr steps = cast(cast(in[0], divided_as) / cast(in[1], divided_as), divided_as);
    return narrow ? quantised(steps, in[2], *narrow, saturates) : quantised(steps, in[2]);
  };
  return map_all({x, scale, zero_point}, formula, zero_point.dtype());
}

Results quantize_linear(const Call& call) {
  const ElementType type =
      call.optional(2) ? call.type_of(2) : call.element_type("output_dtype", DType::U8);
  const Value zero_point =
      call.optional(2) ? parameter(call, 2) : scalar(call.builder(), 0, type.dtype);
  const DType scale_type = is_float(call[1].dtype()) ? call[1].dtype() : DType::F32;
  return Item(quantize(call[0], parameter(call, 1), zero_point, call.dtype("precision", scale_type),
                       type.narrow, call.flag("saturate", true)),
              type.narrow);
}

Results dequantize_linear(const Call& call) {
  if (!call.item(0).narrow) expect_quantised(call[0].dtype());
  const Value zero_point =
      call.optional(2) ? parameter(call, 2) : scalar(call.builder(), 0, call[0].dtype());
  const Value scale = parameter(call, 1);
  const DType type = call.dtype("output_dtype", call[1].dtype());
  if (const int64_t block = call.integer("block_size", 0);
      block > 0 && std::ranges::all_of(Values{call[0], call[1], call.optional(2)},
                                       [](Value x) { return !x || x.constant(); })) {
    const Tensor& scales = *call[1].constant();
    const Tensor zeros = call.optional(2) ? *call[2].constant() : Tensor(DType::U8, scales.shape());
    const size_t axis = to_axis(call.integer("axis", 1), call[0].rank());
    return cast(call.builder().add_constant(
                    dequantised_blocks(*call[0].constant(), scales, zeros, axis, block)),
                type);
  }
  const DType real = compute_type(type);
  return map_all(
      {call[0], zero_point, scale},
      [&](std::span<const Expr> in) {
        return (cast(in[0], real) - cast(in[1], real)) * cast(in[2], real);
      },
      type);
}

// The quantised tensor, its scale and its zero point.
Values quantize_by_range(Value x) {
  constexpr double kSteps = 255;
  const auto extreme = [&](Op op) {
    const Value found = reduce(x, op, axes_between(0, x.rank()));
    return map([&](In value) { return combine(op, value, 0); }, Call::as_scalar(found));
  };
  const Value lowest = extreme(Op::Min);
  const Value scale = map(
      [&](In low, In high) {
        return select(equal(low, high), number(1, low->type), (high - low) / kSteps);
      },
      lowest, extreme(Op::Max));
  const Value zero_point = map(
      [](In low, In step) { return quantised(-low / step, number(0, DType::U8)); }, lowest, scale);
  return {quantize(x, scale, zero_point, scale.dtype()), scale, zero_point};
}

Results dynamic_quantize_linear(const Call& call) { return quantize_by_range(call[0]); }

// As int32, less its zero point, which may be null.
Value centred(Value x, Value zero_point, int64_t axis) {
  expect_quantised(x.dtype());
  const Value wide = cast(x, DType::I32);
  return zero_point ? wide - cast(spread(zero_point, x, axis), DType::I32) : wide;
}

// A zero point may be one for each row of `a`, or for each column of `b`.
Value integer_product(Value a, Value a_zero, Value b, Value b_zero) {
  return matmul(centred(a, a_zero, -2), centred(b, b_zero, -1));
}

// Takes `sum` from the two operands' scales to the output's, which inputs 6 and 7 give.
Value requantised(const Call& call, Value sum, Value a_scale, Value b_scale) {
  const auto real = [](In x) { return cast(x, DType::F32); };
  const Value factor = map([&](In a, In b, In y) { return real(a) * real(b) / real(y); },
                           widened(a_scale), widened(b_scale), spread(call[6], sum, -2));
  return map([&](In total, In by, In zero) { return quantised(real(total) * by, zero); }, sum,
             factor, spread(call[7], sum, -2));
}

Results matmul_integer(const Call& call) {
  return integer_product(call[0], call.optional(2), call[1], call.optional(3));
}

Results conv_integer(const Call& call) {
  return convolve(call, centred(call[0], call.optional(2), 0),
                  centred(call[1], call.optional(3), 0), {});
}

Results qlinear_matmul(const Call& call) {
  const Value sum = integer_product(call[0], call[2], call[3], call[5]);
  return requantised(call, sum, spread(call[1], sum, -2), spread(call[4], sum, -1));
}

Results qlinear_conv(const Call& call) {
  const Value sum =
      convolve(call, centred(call[0], call[2], 0), centred(call[3], call[5], 0), call.optional(8));
  return requantised(call, sum, Call::as_scalar(call[1]), spread(call[4], sum, 1));
}

Results qlinear_conv_of_any_layout(const Call& call) {
  if (!call.flag("channels_last")) return qlinear_conv(call);
  Values inputs{channels_first(call[0])};
  while (inputs.size() < call.input_count()) inputs.push_back(call.optional(inputs.size()));
  return channels_last(call.as("QLinearConv", inputs).first());
}

// ONNX Runtime's own operators list a tensor, its scale and an optional zero point in a row.
Value real_input(const Call& call, size_t first) {
  return cast(centred(call[first], call.optional(first + 2), 0), DType::F32) *
         cast(Call::as_scalar(call[first + 1]), DType::F32);
}

// With the scale that is input `first`, and the zero point after it.
Value quantised_output(const Call& call, Value y, size_t first, DType otherwise) {
  const Value zero = call.optional(first + 1);
  return quantize(y, Call::as_scalar(call[first]),
                  zero ? Call::as_scalar(zero) : scalar(call.builder(), 0, otherwise), DType::F32);
}

template <Op kOp>
Results qlinear_binary(const Call& call) {
  return quantised_output(call, apply(kOp, real_input(call, 0), real_input(call, 3)), 6,
                          call[0].dtype());
}

Results qlinear_sigmoid(const Call& call) {
  return quantised_output(call, apply(Op::Sigmoid, real_input(call, 0)), 3, call[0].dtype());
}

Results qlinear_leaky_relu(const Call& call) {
  const Value y = fused_activation(real_input(call, 0), "LeakyRelu", {call.real("alpha", 0.01)});
  return quantised_output(call, y, 3, call[0].dtype());
}

Results qlinear_global_pool(const Call& call) {
  expect_rank(call[0], 3);
  const size_t first = call.flag("channels_last") ? 1 : 2;
  const Axes axes = axes_between(first, first + call[0].rank() - 2);
  return quantised_output(call, reduce(real_input(call, 0), Op::Add, axes, true), 3,
                          call[0].dtype());
}

Results qlinear_average_pool(const Call& call) {
  const bool is_last = call.flag("channels_last");
  const Value x = real_input(call, 0);
  const Value y = call.as("AveragePool", {is_last ? channels_first(x) : x}).first();
  return quantised_output(call, is_last ? channels_last(y) : y, 3, call[0].dtype());
}

Results qlinear_softmax(const Call& call) {
  const int64_t opset = std::clamp<int64_t>(call.integer("opset"), 1, kNewestOpset);
  const Value y =
      call.as("Softmax", {real_input(call, 0)}, {{"axis", {{call.integer("axis", -1)}}}}, opset)
          .first();
  return quantised_output(call, y, 3, call[0].dtype());
}

Results qlinear_reduce_mean(const Call& call) {
  return quantised_output(call, call.as("ReduceMean", {real_input(call, 0)}).first(), 3,
                          call[0].dtype());
}

Results qlinear_where(const Call& call) {
  return quantised_output(call, where(call[0], real_input(call, 1), real_input(call, 4)), 7,
                          call[1].dtype());
}

Results qlinear_concat(const Call& call) {
  Values parts{real_input(call, 2)};
  for (size_t first = 5; first < call.input_count(); first += 3)
    parts.push_back(real_input(call, first));
  const size_t axis = to_axis(call.integer("axis"), parts[0].rank());
  return quantised_output(call, concat(parts, axis), 0, call[2].dtype());
}

// An int32 product as real numbers. The second scale may be one for each column.
Value real_product(Value sum, Value a_scale, Value b_scale) {
  return cast(sum, DType::F32) *
         (widened(spread(a_scale, sum, -2)) * widened(spread(b_scale, sum, -1)));
}

Results quantised_gemm(const Call& call) {
  expect_rank(call[0], 2, 2);
  expect_rank(call[3], 2, 2);
  Value sum = integer_product(transposed_if(call, "transA", call[0]), call.optional(2),
                              transposed_if(call, "transB", call[3]), call.optional(5));
  if (call.optional(6)) sum = sum + broadcast_to(cast(call[6], DType::I32), sum.shape());
  const Value y = times(real_product(sum, call[1], call[4]), call.real("alpha", 1));
  return call.optional(7) ? quantised_output(call, y, 7, call[0].dtype()) : y;
}

Results matmul_integer_to_float(const Call& call) {
  const Value sum = integer_product(call[0], call.optional(4), call[1], call.optional(5));
  const Value y = cast(real_product(sum, call[2], call[3]), call[2].dtype());
  return call.optional(6) ? y + call[6] : y;
}

Results dynamic_quantize_matmul(const Call& call) {
  const Values a = quantize_by_range(call[0]);
  const Value sum = integer_product(a[0], a[2], call[1], call.optional(3));
  const Value y = real_product(sum, a[1], call[2]);
  return call.optional(4) ? y + call[4] : y;
}

Results quantised_attention(const Call& call) {
  const auto real = [&](size_t input, size_t scale, size_t zero_point) {
    const Value whole = centred(call[input], call.optional(zero_point), -1);
    return cast(whole, call[scale].dtype()) * spread(call[scale], whole, -1);
  };
  return call.as("com.microsoft.Attention",
                 {real(0, 3, 6), real(1, 4, 7), call[2], call.optional(5), call.optional(8)}, {},
                 1);
}

// The weights are transposed, with a scale and a zero point for each direction or for each output.
Results dynamic_quantize_lstm(const Call& call) {
  const auto weights = [&](size_t input, size_t scale) {
    expect_rank(call[input], 3, 3);
    const auto spread_out = [&](Value x) {
      expect_rank(x, 1, 2);
      return cast(insert_axis(x.rank() == 1 ? insert_axis(x, 1) : x, 2), DType::F32);
    };
    const Value whole = cast(swap_axes(call[input], 1, 2), DType::F32);
    return (whole - spread_out(call[scale + 1])) * spread_out(call[scale]);
  };
  Values inputs{call[0], weights(1, 8), weights(2, 10)};
  while (inputs.size() < 8) inputs.push_back(call.optional(inputs.size()));
  return call.as("LSTM", inputs);
}

constexpr Operator kQuantizationOperators[] = {
    {"QuantizeLinear", quantize_linear, 3},
    {"DequantizeLinear", dequantize_linear, 3},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"MatMulInteger", matmul_integer, 4},
    {"ConvInteger", conv_integer, 4},
    {"QLinearMatMul", qlinear_matmul, 8},
    {"QLinearConv", qlinear_conv, 9},
    {"com.microsoft.QuantizeLinear", quantize_linear, 3},
    {"com.microsoft.DequantizeLinear", dequantize_linear, 3},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul, 5},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float, 7},
    {"com.microsoft.QGemm", quantised_gemm, 9},
    {"com.microsoft.QLinearAdd", qlinear_binary<Op::Add>, 8},
    {"com.microsoft.QLinearMul", qlinear_binary<Op::Mul>, 8},
    {"com.microsoft.QLinearSigmoid", qlinear_sigmoid, 5},
    {"com.microsoft.QLinearLeakyRelu", qlinear_leaky_relu, 5},
    {"com.microsoft.QLinearGlobalAveragePool", qlinear_global_pool, 5},
    {"com.microsoft.QLinearAveragePool", qlinear_average_pool, 5},
    {"com.microsoft.QLinearSoftmax", qlinear_softmax, 5},
    {"com.microsoft.QLinearReduceMean", qlinear_reduce_mean, 5},
    {"com.microsoft.QLinearWhere", qlinear_where, 9},
    {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm, 12},
    {"com.microsoft.MatMulNBits", matmul_n_bits, 6},
    {"com.microsoft.MatMulBnb4", matmul_bnb4, 3},
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized, 4},
    {"com.microsoft.QLinearConv", qlinear_conv_of_any_layout, 9},
    {"com.microsoft.QAttention", quantised_attention, 9},
    {"com.microsoft.QLinearConcat", qlinear_concat, Operator::kVariadic},
};

}  // namespace

std::span<const Operator> quantization_operators() { return kQuantizationOperators; }

}  // namespace keel::core::onnx
