#include "unit/cases.h"

#include <algorithm>
#include <cmath>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/row.h"
#include "graph/quantisation.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

using Kind = Filter::Kind;

Values region_samples(Maker& m) {
  // Whole-number sources keep the positions the same in every precision.
  const auto positions = [&](const Extents& shape) {
    return cast(m.input(shape, DType::I32, -4, 28), DType::F32) *
           scalar(m.builder, 0.25, DType::F32);
  };
  Values inputs{m.input({2, 8, 6, 7}), m.input({5}, DType::I64, 0, 1), positions({5, 3, 2}),
                positions({5, 4, 3})};
  const Value largest = m.builder.add(RegionSample(), inputs);
  inputs.push_back(m.input({5}, DType::F32, 1, 6));
  return {largest, m.builder.add(RegionSample(), inputs)};
}

// Two states, three gates and two terms, each of which the result depends on.
Value recurrence(Maker& m, int64_t directions, int64_t steps, int64_t batch, int64_t size,
                 DType type) {
  const auto at = [&](int slot) { return operand(slot, type); };
  const Expr memory = at(1) * 0.5 + apply(Op::Tanh, at(2) + at(5)) * apply(Op::Sigmoid, at(3));
  const Value weights = m.input({directions, size, 3, size}, type);
  return m.builder.add(
      Recurrence({apply(Op::Tanh, memory + at(4) * at(6) - at(0) * 0.25), memory}),
      {m.input({directions, batch, 2, size}, type), weights * constant_like(weights, 1.0 / 64),
       m.input({directions, steps, batch, 2, size}, type)});
}

Values reinterpretations(Maker& m) {
  Values results;
  for (const DType type : {DType::F32, DType::F64}) {
    const Value bits = apply(Op::Reinterpret, cast(m.input({3, 8}, DType::I32, -9, 9), type));
    results.insert(results.end(), {bits, apply(Op::Reinterpret, bits)});
  }
  return results;
}

Values every_operation(Maker& m, DType dtype) {
  const Value a = m.input({3, 8}, dtype, is_signed_integer(dtype) ? -9 : 0, 9);
  const Value b = m.input({3, 8}, dtype, 1, 5);
  Values results;
  Values truths;
  for (auto op = Op::Neg; op <= Op::LessEqual; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    // The bits of a float would show how each device rounds its storage.
    if (op == Op::Reinterpret || !is_defined_for(op, compute_type(dtype))) continue;
    (is_comparison(op) ? truths : results).push_back(is_unary(op) ? apply(op, a) : apply(op, a, b));
  }
  results.insert(results.end(), truths.begin(), truths.end());
  return results;
}

// A Conv with this window, or else a MatMul, of 8-bit operands. The numbers are such that nothing
// is rounded before the activation, so 8-bit results are the same on every backend.
Value quantised_layer(Maker& m, Value x, int64_t filters, const std::optional<Window>& each,
                      DType result, Value residual = {}, Op activation = Op::Max) {
  const auto fractions = [&](int64_t low, int64_t high, int exponent) {
    const Value numbers = m.integers({filters}, DType::F32, low, high);
    return numbers * constant_like(numbers, std::ldexp(1, exponent));
  };
  const bool is_f8 = x.dtype() == DType::F8;
  const int64_t depth = x.size(each ? 1 : -1).constant();
  const Extents shape =
      each ? Extents{filters, depth, each->size, each->size} : Extents{depth, filters};
  Values inputs{
      x, is_f8 ? m.integers(shape, DType::F8, -4, 4) : m.integers(shape, DType::I8, -128, 127),
      fractions(-16, 16, -3),
      fractions(1, 4,
                is_f8                 ? -7
                : result == DType::F8 ? -16
                                      : -12)};
  const Expr sum = operand(0, DType::F32);
  Epilogue epilogue{
      .bias = true,
      .residual = static_cast<bool>(residual),
      .activation = activation == Op::Max ? maximum(sum, -100) : apply(activation, sum),
      .scale = true,
      .result = result};
  if (is_eight_bit(result)) epilogue.activation = quantised(epilogue.activation, result);
  if (residual) inputs.push_back(residual);
  if (residual && is_eight_bit(residual.dtype()))
    epilogue.residual_formula = cast(operand(0, residual.dtype()), DType::F32) * 0.5;
  return each ? m.builder.add(Conv({*each, *each}, 1, epilogue), inputs)
              : m.builder.add(MatMul(epilogue), inputs);
}

// Floats that are whole numbers, and whose sum is stored as another type.
Value converting_conv(Maker& m, DType result) {
  const Expr sum = operand(0, DType::F32);
  const Epilogue epilogue{.bias = true,
                          .activation = is_float(result) ? Expr() : quantised(sum, result),
                          .result = result};
  return m.builder.add(
      Conv({window(3), window(3)}, 1, epilogue),
      {cast(m.input({1, 8, 6, 5}, DType::I32, -4, 4), DType::F16),
       m.integers({24, 8, 3, 3}, DType::F16, -4, 4), m.integers({24}, DType::F32, -9, 9)});
}

Value dense_block(Maker& m, Value x) {
  Values grown{x};
  for (int i = 0; i < 3; ++i) grown.push_back(leaky(conv(m, concat(grown, 1), 8, window(3))));
  return conv(m, concat(grown, 1), 16, window(3)) + x;
}

Value unit_length(Value x, size_t axis) {
  const Value length = map([](const Expr& sum) { return maximum(apply(Op::Sqrt, sum), 1e-12); },
                           reduce(x * x, Op::Add, {axis}));
  return x / broadcast_to(length, x.shape());
}

// One image is rolled, and the other padded, before it is cut into windows of 3 x 3.
Values norm_into_windows(Maker& m) {
  const auto rolled = [](Value x, size_t axis) {
    return concat({slice(x, axis, 2, 4), slice(x, axis, 0, 2)}, axis);
  };
  const auto projected = [&](Value x) {
    return linear(m, reshape(swap_axes(reshape(x, {2, 2, 3, 2, 3, 16}), 2, 3), {8, 9, 16}), 8);
  };
  return {projected(rolled(rolled(layer_norm(m, m.input({2, 6, 6, 16})), 1), 2)),
          projected(pad(layer_norm(m, m.input({2, 5, 6, 16})), {0, 0, 0, 0}, {0, 1, 0, 0}))};
}

// As in Swin V2: cosine scores, a temperature for each head, a bias, and a mask for each window.
Value shifted_window_attention(Maker& m) {
  const auto heads = [&] { return m.input({6, 2, 9, 16}); };
  const Value q = unit_length(heads(), 3);
  const Value k = unit_length(heads(), 3);
  const Value scores =
      matmul(q, swap_axes(k, 2, 3)) * m.weights({2, 1, 1}) + m.weights({1, 2, 9, 9});
  const Value masked = reshape(scores, {2, 3, 2, 9, 9}) + m.weights({3, 1, 9, 9});
  return matmul(softmax(reshape(masked, scores.shape()), 3), heads());
}

// Some rows have every key masked, and the heads are part of the batch around the products.
Value guarded_attention(Maker& m) {
  const Value q = m.input({4, 20, 16});
  const Value scores = reshape(matmul(q, m.input({4, 16, 3})), {2, 2, 20, 3});
  const Value hidden = cast(m.input({2, 1, 20, 3}, DType::I32, 0, 2), DType::Bool);
  const Value p =
      softmax(scores + where(hidden, constant_like(q, -HUGE_VAL), constant_like(q, 0)), 3);
  const Value is_nan = map([](const Expr& x) { return ~equal(x, x); }, p);
  return matmul(reshape(where(is_nan, constant_like(q, 0), p), {4, 20, 3}), m.input({4, 3, 8}));
}

// The mask hides each key that has a NaN.
Value attention_hiding_nan_keys(Maker& m) {
  const Value q = m.input({1, 2, 5, 8});
  const Value is_padding = cast(m.input({1, 1, 1, 12}, DType::I32, 0, 1), DType::Bool);
  const Value k = where(is_padding, constant_like(q, NAN), m.input({1, 2, 8, 12}));
  const Value scores = matmul(q, k) + m.input({5, 12});
  return matmul(softmax(where(is_padding, constant_like(q, -HUGE_VAL), scores), 3),
                m.input({1, 2, 12, 8}));
}

// As in SAM: one term for each row of keys, and one for each column.
Value decomposed_bias_attention(Maker& m) {
  const Value q = m.input({1, 2, 11, 16});
  const Value rows = insert_axis(matmul(q, m.weights({16, 8}, 16)), 4);
  const Value columns = insert_axis(matmul(q, m.weights({16, 9}, 16)), 3);
  const Value scores = matmul(q * constant_like(q, 0.3), m.input({1, 2, 16, 72}));
  return matmul(softmax(scores + reshape(rows + columns, scores.shape()), 3),
                m.input({1, 2, 72, 16}));
}

#define CASE(name, ...) {#name, [](Maker& m) -> Values { __VA_ARGS__; }}

std::vector<Case> convolution_cases() {
  return {
    CASE(conv_3x3, return {conv(m, m.input({2, 16, 9, 7}), 24, window(3))}),
        CASE(conv_odd_channels,
             return {conv(m, conv(m, m.input({1, 11, 6, 7}), 5, window(3)), 13, window(1))}),
        CASE(conv_stem, return {relu(conv(m, m.input({2, 3, 19, 22}), 16, window(7, 2)))}),
        CASE(conv_patches, return {conv(m, m.input({2, 3, 16, 13}), 16, {4, 4})}),
        CASE(conv_pointwise_strided, return {conv(m, m.input({2, 16, 7, 8}), 32, window(1, 2))}),
        CASE(conv_dilated, return {leaky(conv(m, m.input({1, 8, 11, 9}), 8, window(3, 1, 2)))}),
        CASE(conv_uneven_padding, return {conv(m, m.input({1, 8, 8, 8}), 8, {3, 2, 1, 0, 1})}),
        CASE(conv_grouped, return {conv(m, m.input({2, 12, 6, 6}), 18, window(3), 3)}),
        CASE(conv_depthwise, return {relu(conv(m, m.input({2, 24, 9, 9}), 24, window(5, 2), 24))}),
        CASE(conv_1d, return {conv(m, m.input({2, 8, 21}), 8, window(3))}),
        CASE(conv_3d, return {conv(m, m.input({1, 8, 4, 5, 3}), 8, window(3))}),
        CASE(conv_fed_weights,
             return {m.builder.add(Conv({window(3), window(3)}, 1, {}),
                                   {m.input({1, 4, 5, 5}), m.input({6, 4, 3, 3})})}),
        CASE(conv_of_nothing, return {conv(m, m.dynamic({0, 8, 4, 4}, {0}), 8, window(3))}),
        CASE(conv_relu6, return {map([](const Expr& v) { return clamp(v, 0, 0.5); },
                                     conv(m, m.input({1, 16, 5, 5}), 16, window(1)))}),
        CASE(residual_blocks,
             return {residual_block(m, residual_block(m, m.input({2, 16, 6, 5})))}),
        CASE(pointwise_residual, const Value x = conv(m, m.input({1, 8, 6, 6}), 16, window(3));
             return {relu(conv(m, x, 16, window(1)) + x)}),
        CASE(dynamic_network,
             const Value x = relu(conv(m, m.dynamic({2, 3, 21, 18}, {0, 2, 3}), 16, window(3, 2)));
             const Value y = pool(residual_block(m, x), Pool::Kind::Max, window(3, 2));
             return {y, linear(m, reshape(reduce(y, Op::Add, {2, 3}, true), {y.size(0), 16}), 10)}),
        CASE(split_and_join, const Value x = leaky(conv(m, m.input({2, 8, 6, 6}), 32, window(3)));
             const Value a = leaky(conv(m, slice(x, 1, 16, 16), 16, window(3)));
             const Value b = leaky(conv(m, a, 16, window(3)));
             const Value c = leaky(conv(m, concat({b, a}, 1), 32, window(1)));
             return {conv(m, pool(concat({x, c}, 1), Pool::Kind::Max, {2, 2}), 9, window(1)), c}),
        CASE(dense_blocks, return {dense_block(
                               m, dense_block(m, conv(m, m.input({2, 8, 7, 6}), 16, window(1))))}),
        CASE(halves_rejoined, const Value x = relu(conv(m, m.input({2, 8, 6, 5}), 32, window(1)));
             const Value second = slice(x, 1, 16, 16); return {conv(
                 m, concat({slice(x, 1, 0, 16), second, conv(m, second, 16, window(3))}, 1), 8,
                 window(1))}),
        CASE(upsampled_parts, const Value x = conv(m, m.input({1, 8, 24, 24}), 64, window(1));
             const Value y = conv(m, m.input({1, 8, 12, 12}), 64, window(1)); return {conv(
                 m, concat({resize(x, Kind::Linear, 2, 1), resize(y, Kind::Linear, 4, 1)}, 1), 8,
                 window(1))}),
        CASE(
            channels_last_block, const Value x = conv(m, m.input({2, 8, 5, 6}), 16, window(3));
            const Value y = linear(m, transpose(conv(m, x, 16, window(7), 16), {0, 2, 3, 1}), 16);
            return {conv(m, transpose(y, {0, 3, 1, 2}) * m.weights({16, 1, 1}) + x, 8, window(1))}),
        CASE(
            tokens_as_image,
            const Value x = conv(m, m.dynamic({2, 8, 5, 6}, {0, 2, 3}), 16, window(3));
            const auto tokens =
                [](Value image) {
                  return swap_axes(
                      reshape(image, {image.size(0), 16, image.size(2) * image.size(3)}), 1, 2);
                };
            const Value y = linear(m, gelu(tokens(conv(m, x, 16, window(3), 16))), 16);
            return {conv(m, reshape(swap_axes(y, 1, 2), x.shape()) + x, 8, window(1))}),
        CASE(squeeze_and_excite, const Value x = conv(m, m.input({2, 8, 9, 9}), 24, window(3));
             const Value gate = conv(m, reduce(x, Op::Add, {2, 3}, true), 24, window(1));
             return {conv(m, x * apply(Op::Sigmoid, gate), 8, window(1))}),
        CASE(pixel_shuffle, const Value x = conv(m, m.dynamic({1, 8, 5, 6}, {2, 3}), 8, window(3));
             const Value split = reshape(x, {1, 2, 2, 2, x.size(2), x.size(3)}); return {reshape(
                 transpose(split, {0, 1, 4, 2, 5, 3}), {1, 2, x.size(2) * 2, x.size(3) * 2})}),
  };
}

std::vector<Case> product_cases() {
  return {
    CASE(linear_odd, return {relu(linear(m, m.input({3, 7, 19}), 21))}),
        CASE(matmul_batched, return {matmul(m.input({2, 3, 5, 9}), m.input({2, 3, 9, 6}))}),
        CASE(matmul_transposed, return {matmul(swap_axes(m.input({2, 16, 8}), 1, 2),
                                               swap_axes(m.input({2, 24, 16}), 1, 2))}),
        CASE(matmul_constant_left, return {matmul(m.weights({5, 8}), m.input({8, 3}))}),
        CASE(matmul_no_depth, return {matmul(m.input({3, 0}), m.input({0, 4})) + m.weights({4})}),
        CASE(matmul_integers,
             return {matmul(m.input({3, 5}, DType::I32), m.input({5, 4}, DType::I32))}),
        CASE(matmul_half,
             return {matmul(m.input({8, 16}, DType::F16), m.input({16, 8}, DType::F16))}),
        CASE(logarithm_between_odd_widths, const Value x = linear(m, m.input({5, 16}), 5);
             const Value y = map(
                 [](const Expr& v) { return apply(Op::Log, apply(Op::Abs, v) + 1) / v * v; }, x);
             return {linear(m, y, 8)}),
        CASE(
            activations_beyond_half_range,
            const auto large =
                [&] {
                  return map([](const Expr& v) { return apply(Op::Sigmoid, v) * 1e6; },
                             linear(m, m.input({5, 16}), 16));
                };
            return {large(), reduce(large(), Op::Add, {1}, false)}),
        CASE(sibling_products, const Value x = m.input({2, 7, 24});
             return {linear(m, x, 16) * linear(m, x, 16), linear(m, linear(m, x, 5), 8),
                     relu(linear(m, x, 8))}),
        CASE(sibling_convs, const Value x = m.input({2, 8, 7, 6});
             return {relu(conv(m, x, 3, window(3))),
                     conv(m, relu(conv(m, x, 12, window(3))), 8, window(1)),
                     relu(conv(m, x, 8, window(3, 2)))}),
        CASE(attention_masked, return {attention(m, m.input({2, 11, 32}), 2, m.input({11, 11}))}),
        CASE(attention_odd_width, return {attention(m, m.input({1, 5, 15}), 3)}),
        CASE(attention_shifted_windows, return {shifted_window_attention(m)}),
        CASE(attention_guarded, return {guarded_attention(m)}),
        CASE(attention_decomposed_bias, return {decomposed_bias_attention(m)}),
        CASE(
            attention_five_axes,
            const Value scores = matmul(m.input({2, 3, 2, 5, 8}), m.input({2, 3, 2, 8, 7}));
            return {matmul(softmax(scores - m.input({3, 1, 1, 7}), 4), m.input({2, 3, 2, 7, 16}))}),
        CASE(attention_hiding_nan_keys, return {attention_hiding_nan_keys(m)}),
        CASE(matmul_large_untransposed, return {matmul(m.input({256, 16}), m.input({16, 264}))}),
        CASE(transformer, return {transformer(m, m.input({2, 13, 32}))}),
        CASE(transformer_dynamic, return {transformer(m, m.dynamic({2, 9, 32}, {0, 1}))}),
  };
}

std::vector<Case> quantised_cases() {
  using enum DType;
  static constexpr auto kI8 = [](Maker& m, const Extents& shape) {
    return m.input(shape, I8, -128, 127);
  };
  static constexpr auto kU8 = [](Maker& m, const Extents& shape) {
    return m.input(shape, U8, 0, 255);
  };
  static constexpr auto kF8 = [](Maker& m, const Extents& shape) {
    return cast(m.input(shape, I32, -4, 4), F8);
  };
  return {
    CASE(int8_conv_3x3, return {quantised_layer(m, kI8(m, {2, 16, 7, 5}), 48, window(3), F32)}),
        CASE(padded_bytes, return {pad_to(map([](const Expr& x) { return quantised(x * 50, I8); },
                                              m.input({40, 14})),
                                          1, 16)}),
        CASE(uint8_conv_3x3, return {quantised_layer(m, kU8(m, {1, 64, 5, 6}), 16, window(3), U8)}),
        CASE(uint8_conv_strided,
             return {quantised_layer(m, kU8(m, {1, 48, 7, 6}), 16, window(3, 2), I8)}),
        CASE(int8_conv_residual, const Value x = kI8(m, {2, 128, 3, 5});
             return {quantised_layer(m, x, 64, window(1), I8, kI8(m, {2, 64, 3, 5}))}),
        CASE(int8_conv_odd_channels,
             return {quantised_layer(m, kI8(m, {1, 3, 9, 8}), 10, window(3, 2), U8)}),
        CASE(int8_conv_stem,
             return {quantised_layer(m, kI8(m, {2, 3, 19, 22}), 32, window(7, 2), U8)}),
        CASE(int8_conv_grey_stem,
             return {quantised_layer(m, kU8(m, {1, 1, 18, 21}), 16, window(7, 2), I8)}),
        CASE(int8_conv_coarse_stem,
             return {quantised_layer(m, kI8(m, {1, 3, 23, 22}), 16, window(11, 3), F32)}),
        CASE(int8_matmul_gelu,
             return {quantised_layer(m, kI8(m, {2, 9, 48}), 64, {}, F8, {}, Op::Gelu)}),
        CASE(fp8_matmul_gelu,
             return {quantised_layer(m, kF8(m, {2, 9, 64}), 128, {}, F8, {}, Op::Gelu)}),
        CASE(fp8_matmul_residual, const Value x = kF8(m, {19, 128});
             return {quantised_layer(m, x, 48, {}, F16, m.input({19, 48}, F16))}),
        CASE(half_conv_to_other_types, return {converting_conv(m, F32), converting_conv(m, U8)}),
        CASE(fp8_casts, const Value x = m.input({4, 64}); const Value cube = x * x * x; return {
            cast(cube * cube * cube * constant_like(x, 600), F8), cast(m.input({64}, F8), F32)}),
  };
}

std::vector<Case> generated_cases() {
  using Outside = GridSample::Outside;
  return {
    CASE(operations_f32, return every_operation(m, DType::F32)),
        CASE(operations_f64, return every_operation(m, DType::F64)),
        CASE(operations_i32, return every_operation(m, DType::I32)),
        CASE(operations_u8, return every_operation(m, DType::U8)),
        CASE(casts, const Value x = m.input({4, 8}); const Value big = x * constant_like(x, 100);
             return {cast(x, DType::F16), cast(x, DType::BF16), cast(x, DType::F64),
                     cast(big, DType::I8), cast(big, DType::I64), cast(relu(x), DType::Bool),
                     cast(m.input({16}, DType::U8), DType::F32), m.input({5}, DType::BF16)}),
        CASE(broadcasts, return {m.input({2, 1, 8}) * m.input({3, 1}) + m.input({})}),
        CASE(passed_through, const Value x = m.input({3, 4}); return {x, x, m.weights({2, 3})}),
        CASE(sizes_as_output, const Value x = m.dynamic({3, 5}, {0, 1});
             return {vector_of(m.builder, {x.size(0) * x.size(1), 7})}),
        CASE(transposes, const Value x = m.input({3, 8, 5, 16});
             return {transpose(x, {0, 2, 3, 1}), reshape(swap_axes(x, 0, 2), {10, 192})}),
        CASE(slices_and_pads, const Value x = m.dynamic({2, 9, 16}, {1});
             return {slice(x, 2, 15, 8, -2), slice(x, 2, 1, 8), pad(x, {0, 2, 3}, {1, -1, 5})}),
        CASE(concats, const Value x = m.input({2, 3, 8});
             return {concat({x, relu(x), m.input({2, 3, 0}), m.input({2, 3, 4})}, 2),
                     concat({m.weights({2, 1, 8}), x}, 1)}),
        CASE(channel_shuffle, const Value x = conv(m, m.input({1, 8, 4, 4}), 16, window(1));
             return {conv(m, reshape(swap_axes(reshape(x, {1, 2, 8, 4, 4}), 1, 2), x.shape()), 8,
                          window(1))}),
        CASE(gather, return {m.builder.add(Gather({5, 8}, {{true, 1}, {false, 1}}),
                                           {m.input({7, 8}), m.input({5, 1}, DType::I64, -7, 6)})}),
        CASE(byte_pools,
             return {
                 pool(m.input({1, 19, 7, 18}, DType::U8, 0, 255), Pool::Kind::Max, window(3, 2)),
                 pool(m.input({1, 19, 7, 18}, DType::I8, -128, 127), Pool::Kind::Max, window(3))}),
        CASE(pools, const Value x = m.input({1, 4, 9, 10});
             return {pool(x, Pool::Kind::Max, window(3, 2)), pool(x, Pool::Kind::Mean, window(3)),
                     pool(x, Pool::Kind::MeanWithPadding, {3, 2, 1, 1, 1, true})}),
        CASE(resizes, const Value x = m.dynamic({1, 2, 6, 8}, {2, 3});
             return {resize(x, Kind::Nearest, 2, 1), resize(x, Kind::Linear, 3, 2),
                     resize(x, Kind::Cubic, 1, 2)}),
        CASE(resize_between_convs, const Value x = conv(m, m.input({1, 8, 5, 4}), 8, window(3));
             return {conv(m, resize(relu(x), Kind::Linear, 2, 1), 8, window(3))}),
        CASE(
            grid_samples, const Value x = m.input({2, 3, 6, 7});
            const Value grid = m.input({2, 4, 5, 2}) * constant_like(x, 1.3); return {
                m.builder.add(GridSample({Kind::Linear}, Outside::Zeros, false), {x, grid}),
                m.builder.add(GridSample({Kind::Linear}, Outside::Border, true), {x, grid}),
                m.builder.add(GridSample({Kind::Cubic}, Outside::Reflection, false), {x, grid})}),
        CASE(region_samples, return region_samples(m)),
        CASE(reinterpretations, return reinterpretations(m)),
        CASE(reductions, const Value x = m.input({3, 40, 24});
             return {reduce(x, Op::Add, {2}), reduce(x, Op::Max, {1}), reduce(x, Op::Min, {0, 2}),
                     reduce(x, Op::Add, {0, 1, 2}, true), reduce(x, Op::Mul, {0}),
                     reduce(m.input({5, 33}, DType::I64), Op::Add, {1})}),
        CASE(reduce_nothing, return {reduce(m.dynamic({2, 0, 3}, {1}), Op::Max, {1})}),
        CASE(long_rows, const Value x = m.input({2, 5000});
             return {softmax(x, 1), layer_norm(m, x), reduce(swap_axes(x, 0, 1), Op::Add, {0})}),
        CASE(softmaxes, const Value x = m.dynamic({3, 21, 2}, {1});
             return {softmax(x, 1), softmax(x, 2), m.builder.add(Softmax({0}, true), {x})}),
        CASE(instance_norm, const Value x = conv(m, m.input({2, 8, 7, 6}), 16, window(3));
             return {conv(m, relu(m.builder.add(Norm({2, 3}, 1e-5), {x})), 8, window(1))}),
        CASE(wide_columns, const Value x = conv(m, m.input({1, 8, 24, 24}), 64, window(1));
             return {conv(m, m.builder.add(Norm({2, 3}, 1e-5), {x}), 8, window(1))}),
        CASE(norm_into_windows, return norm_into_windows(m)),
        CASE(unit_vectors, const Value x = m.input({3, 40, 30});
             return {unit_length(x, 2), unit_length(x, 1)}),
        CASE(group_norm, const Value x = conv(m, m.dynamic({1, 8, 33, 64}, {2}), 32, window(1));
             const Value groups = reshape(x, {1, 8, 4, x.size(2), 64});
             return {conv(m, reshape(m.builder.add(Norm({2, 3, 4}, 1e-5), {groups}), x.shape()), 8,
                          window(1))}),
        CASE(image_means, const Value x = conv(m, m.input({2, 8, 40, 41}), 24, window(1));
             return {reduce(x, Op::Add, {2, 3}, true), softmax(x, 3)}),
        CASE(divided_by_a_sum, const Value digits = m.input({4096}, DType::I32, 0, 999);
             const Value rare = cast(map([](const Expr& x) { return x < 3; }, digits), DType::I32);
             return {scalar(m.builder, 100, DType::I32) / reduce(rare, Op::Add, {0})}),
        CASE(many_rows, return {softmax(m.input({70000, 2}), 1)}),
  };
}

// Values that float16 cannot hold, in graphs whose results it can.
std::vector<Case> range_cases() {
  const auto times = [](Value x, double factor) { return x * constant_like(x, factor); };
  const auto product = [=](Maker& m, DType dtype, double input, double weight, double scale) {
    const Value x = times(m.input({4, 16}, dtype), input);
    return times(matmul(x, cast(times(m.weights({16, 8}, 16), weight), dtype)), scale);
  };
  return {
      {"scales_beyond_half",
       [=](Maker& m) -> Values {
         return {product(m, DType::F16, 0.01, 300, 1000), product(m, DType::F16, 1000, 1e-3, 1e-3),
                 product(m, DType::F32, 1e-3, 1e6, 1)};
       }},
      {"grid_plus_flow",
       [=](Maker& m) -> Values {
         const Value flow = conv(m, m.input({1, 8, 4, 4}), 8, window(3));
         const Value far = m.input({1, 8, 4, 4}) + constant_like(flow, 200);
         return {(flow + far) - constant_like(flow, 200)};
       }},
  };
}

std::vector<Case> opaque_cases() {
  using enum DType;
  return {
    CASE(scans, return {m.builder.add(Scan(Op::Add), {m.input({3, 7})}),
                        m.builder.add(Scan(Op::Add), {m.input({2, 9001}, I64)}),
                        m.builder.add(Scan(Op::Mul), {m.input({2, 300}, I32)})}),
        CASE(recurrences, return {recurrence(m, 2, 5, 1, 48, F32), recurrence(m, 1, 3, 17, 23, F32),
                                  recurrence(m, 2, 0, 2, 3, F32), recurrence(m, 1, 2, 1, 350, F32),
                                  recurrence(m, 1, 4, 2, 5, F64)}),
        CASE(scatters,
             const Values in{m.input({9, 5}), m.input({40}, I64, -2, 11), m.input({40, 5})};
             return {m.builder.add(Scatter(), in), m.builder.add(Scatter(Op::Add), in),
                     m.builder.add(Scatter(), {m.input({9, 12}), in[1], m.input({40, 12})}),
                     m.builder.add(Scatter(), {in[0], m.input({0}, I64), m.input({0, 5})})}),
        CASE(compactions, const Value x = m.input({40001}, I32, 0, 9);
             const Value rare = map([](const Expr& digit) { return equal(digit, 0); }, x);
             return {compacted(cast(x, DType::Bool), 40001), compacted(rare, 5000),
                     compacted(slice(rare, 0, 3, 37), 37), compacted(slice(rare, 0, 0, 0), 0)}),
        CASE(sorts, const Value x = m.input({2, 9001});
             const Value ties = m.input({700, 5}, I64, -2, 2);
             return {m.builder.add(Sort(9001, true), {x}), m.builder.add(Sort(30, true), {x}),
                     m.builder.add(Sort(2500, true), {apply(Op::Sqrt, x)}),
                     m.builder.add(Sort(4, false), {ties}),
                     m.builder.add(Sort(3000, false), {m.input({1, 4097}, U8)}),
                     m.builder.add(Sort(1, false), {m.input({3, 1}, F16)})}),
        CASE(selections, const Value sparse = relu(m.input({2, 20000}));
             return {m.builder.add(Sort(700, true), {m.input({3, 30011}, U8)}),
                     m.builder.add(Sort(2900, false), {sparse}),
                     m.builder.add(Sort(5000, true), {m.input({1, 5000}, I32, -99, 99)})}),
        CASE(suppression, const Value corner = m.input({2, 300, 2});
             const Value boxes = concat({corner, corner + apply(Op::Abs, m.input({2, 300, 2}))}, 2);
             const Values in{boxes, m.input({2, 3, 290}, I64, -20, 299), constant_like(boxes, 0.3)};
             return {m.builder.add(Suppress(), {in[0], in[1], in[2], scalar(m.builder, 1000, I64)}),
                     m.builder.add(Suppress(), {in[0], in[1], in[2], scalar(m.builder, 70, I64)}),
                     m.builder.add(Suppress(), {in[0], m.input({2, 1, 200}, I64, -20, 299), in[2],
                                                scalar(m.builder, 90, I64)})}),
  };
}

}  // namespace

Tensor Maker::random(const Extents& shape, DType dtype, double low, double high) {
  const Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const double value = low + (high - low) * std::ldexp(static_cast<double>(random_()), -32);
    tensor.set(i, from_real(is_float(dtype) ? value : std::floor(value), dtype));
  }
  return tensor;
}

Value Maker::input(const Extents& shape, DType dtype, int64_t low, int64_t high) {
  inputs.push_back(is_float(dtype) ? random(shape, dtype, -1, 1)
                                   : random(shape, dtype, static_cast<double>(low),
                                            static_cast<double>(high + 1)));
  return builder.add_input(format("x{}", inputs.size() - 1), {dtype, to_shape(shape)});
}

Value Maker::dynamic(const Extents& shape, const Axes& axes) {
  Shape sizes = to_shape(shape);
  for (const size_t axis : axes)
    sizes[axis] = builder.input_size(inputs.size(), axis, format("n{}", axis));
  inputs.push_back(random(shape, DType::F32, -1, 1));
  return builder.add_input(format("x{}", inputs.size() - 1), {DType::F32, sizes});
}

Value Maker::weights(const Extents& shape, int64_t fan_in) {
  const double bound = std::sqrt(3 / static_cast<double>(fan_in));
  return builder.add_constant(random(shape, DType::F32, -bound, bound));
}

Value Maker::integers(const Extents& shape, DType dtype, int64_t low, int64_t high) {
  return builder.add_constant(
      random(shape, DType::I32, static_cast<double>(low), static_cast<double>(high + 1))
          .converted(dtype));
}

Example::Example(const std::function<Values(Maker&)>& outputs) {
  Maker maker;
  maker.builder.set_origins({std::make_shared<Origin>(Origin{"example", "Test"})});
  int count = 0;
  for (const Value& output : outputs(maker))
    maker.builder.add_output(format("y{}", count++), output);
  graph = maker.builder.finish();
  inputs = std::move(maker.inputs);
}

Bindings Example::bindings() const {
  std::vector<Extents> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
  return graph.bind(shapes);
}

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    for (const auto& some : {convolution_cases(), product_cases(), quantised_cases(),
                             generated_cases(), range_cases(), opaque_cases()})
      all.insert(all.end(), some.begin(), some.end());
    return all;
  }();
  return cases;
}

Example example(const std::string& name) {
  const auto found = std::ranges::find(all_cases(), name, &Case::name);
  ensure(found != all_cases().end(), "a case has that name");
  return Example(found->outputs);
}

}  // namespace keel::core::test
