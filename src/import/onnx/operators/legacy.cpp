// The forms of opsets 1 to 8 that differ from today's, and the experimental operators that were
// withdrawn. Each is rewritten as current ones.
#include <algorithm>
#include <cmath>

#include "import/onnx/operators/elementwise.h"
#include "import/onnx/operators/matrix.h"

namespace keel::core::onnx {
namespace {

Value integer_list(const Call& call, const Extents& numbers) {
  return call.builder().add_constant(Tensor::of_integers(numbers));
}

// The second operand lines up with the first from `axis` on.
Results old_binary(const Call& call) {
  Value b = call[1];
  if (call.flag("broadcast") && call.has("axis") && !product(b.shape()).is(1)) {
    const size_t rest = call[0].rank() - to_axis(call.integer("axis"), call[0].rank());
    expect_rank(b, 0, rest);
    b = reshape(b, b.shape() + Shape(rest - b.rank(), 1));
  }
  return call.as(call.name(), {call[0], b});
}

Results old_prelu(const Call& call) {
  const bool by_channel = call[1].rank() == 1 && call[0].rank() > 1;
  return call.as("PRelu", {call[0], by_channel ? along_axis(call[1], 1, call[0].rank()) : call[1]});
}

Results old_cast(const Call& call) {
  if (call.attribute("to").texts.empty()) return call.as("Cast", {call[0]});
  const auto number = static_cast<int64_t>(
      call.choice("to", {"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                         "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"}));
  return call.as("Cast", {call[0]}, {{"to", {{number}}}});
}

Results old_reshape(const Call& call) {
  return call.as("Reshape", {call[0], integer_list(call, call.integers("shape"))});
}

Results old_concat(const Call& call) {
  return call.as("Concat", call.inputs(), {{"axis", {{call.integer("axis", 1)}}}});
}

Results old_split(const Call& call) {
  return call.as("Split", {call[0], call.optional(1) ? cast(call[1], DType::I64) : Value()}, {},
                 13);
}

Results old_tile(const Call& call) {
  Shape repeats(call[0].rank(), 1);
  repeats[to_axis(call.integer_of(cast(call[2], DType::I64)), repeats.size())] =
      call.size_of(cast(call[1], DType::I64));
  return call.as("Tile", {call[0], vector_of(call.builder(), repeats)});
}

Results old_pad(const Call& call) {
  return call.as("Pad", {call[0], integer_list(call, call.integers("paddings"))});
}

Results old_upsample(const Call& call) {
  if (call.has("scales")) return call.as("Upsample", {call[0]});
  const Attribute scales{.reals = {1, 1, call.real("height_scale"), call.real("width_scale")}};
  return call.as("Upsample", {call[0]}, {{"scales", scales}});
}

Results old_lp_pool(const Call& call) {
  const double p = call.real("p", 2);
  if (p != std::floor(p) || std::fabs(p) > Dim::kMaxExtent) fail(Code::Unsupported, "p = {}", p);
  return call.as(call.name(), {call[0]}, {{"p", {{static_cast<int64_t>(p)}}}});
}

Results old_selu(const Call& call) {
  return fused_activation(call[0], "Selu",
                          {call.real("alpha", 1.6732), call.real("gamma", 1.0507)});
}

Results old_mean_variance_normalization(const Call& call) {
  expect_rank(call[0], 4, 4);
  const Attribute axes{call.flag("across_channels") ? Extents{0, 1, 2, 3} : Extents{0, 2, 3}};
  if (call.flag("normalize_variance", true))
    return call.as("MeanVarianceNormalization", {call[0]}, {{"axes", axes}});
  return call[0] - call.as("ReduceMean", {call[0]}, {{"axes", axes}}).first();
}

Results image_scaler(const Call& call) {
  expect_rank(call[0], 4, 4);
  const Value scaled = times(call[0], call.real("scale", 1));
  if (call.reals("bias").empty()) return scaled;
  const Value bias = call.as("Constant", {}, {{"value_floats", call.attribute("bias")}}).first();
  expect_shape(bias, {call[0].size(1)});
  return scaled + along_axis(cast(bias, scaled.dtype()), 1, 4);
}

// `border` is left, top, right and bottom. `scale`, the height and width, overrides the last two.
Results crop(const Call& call) {
  expect_rank(call[0], 4, 4);
  const Shape border = to_shape(call.integers("border", 4, 0));
  Value x = call[0];
  for (const size_t axis : {2, 3}) {
    const Dim& start = border[3 - axis];
    const Dim length = x.shape()[axis];
    const Dim count = call.integers("scale").empty() ? length - start - border[5 - axis]
                                                     : call.integers("scale", 2, 0)[axis - 2];
    call.require().nonnegative(min(min(start, count), length - start - count),
                               {"the crop is outside shape {}", call[0].shape()});
    x = slice(x, axis, start, count);
  }
  return x;
}

Results parametric_softplus(const Call& call) {
  return times(apply(Op::Softplus, times(call[0], call.real("beta"))), call.real("alpha"));
}

Results named_activation(const Call& call) {
  return fused_activation(call[0], call.name(), {call.real("alpha", 1), call.real("beta", 0)});
}

constexpr Operator kLegacyOperators[] = {
    {"Add", old_binary, 2},
    {"Sub", old_binary, 2},
    {"Mul", old_binary, 2},
    {"Div", old_binary, 2},
    {"Pow", old_binary, 2},
    {"Equal", old_binary, 2},
    {"Less", old_binary, 2},
    {"Greater", old_binary, 2},
    {"And", old_binary, 2},
    {"Or", old_binary, 2},
    {"Xor", old_binary, 2},
    {"PRelu", old_prelu, 2},
    {"Cast", old_cast},
    {"Reshape", old_reshape},
    {"Concat", old_concat, Operator::kVariadic},
    {"Split", old_split, 2},
    {"Tile", old_tile, 3},
    {"Pad", old_pad},
    {"Upsample", old_upsample},
    {"LpPool", old_lp_pool},
    {"GlobalLpPool", old_lp_pool},
    {"Selu", old_selu},
    {"MeanVarianceNormalization", old_mean_variance_normalization},

    {"ImageScaler", image_scaler},
    {"Crop", crop},
    {"Affine", named_activation},
    {"ScaledTanh", named_activation},
    {"ParametricSoftplus", parametric_softplus},
    {"Scale", [](const Call& call) -> Results { return times(call[0], call.real("scale", 1)); }},
    {"DynamicSlice",
     [](const Call& call) {
       return call.as("Slice", {call[0], call[1], call[2], call.optional(3)});
     },
     4},
};

}  // namespace

std::span<const Operator> legacy_operators() { return kLegacyOperators; }

}  // namespace keel::core::onnx
