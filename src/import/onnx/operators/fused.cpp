// What ONNX Runtime's optimiser makes of convolutional and diffusion models, as plain operators.
#include "import/onnx/operator.h"

namespace keel::core::onnx {
namespace {

Results nhwc_conv(const Call& call) {
  return channels_last(
      call.as("Conv", {channels_first(call[0]), channels_first(call[1]), call.optional(2)})
          .first());
}

Results nhwc_max_pool(const Call& call) {
  return channels_last(call.as("MaxPool", {channels_first(call[0])}).first());
}

// GroupNorm, and SkipGroupNorm, which first adds to its input and also gives that sum.
Results fused_group_norm(const Call& call) {
  expect_rank(call[0], 4, 4);
  const bool is_last = call.flag("channels_last", true);
  const auto plain = [&](Value x) { return is_last ? channels_first(x) : x; };
  const auto relaid = [&](Value x) { return is_last ? channels_last(x) : x; };
  Value sum = plain(call[0]);
  if (const Value skip = call.optional(3)) {
    const Value term = skip.rank() == 2 ? reshape(skip, skip.shape() + Shape{1, 1}) : plain(skip);
    sum = sum + broadcast_to(term, sum.shape());
  }
  if (call.optional(4)) {
    expect_shape(call[4], {sum.size(1)});
    sum = sum + along_axis(call[4], 1, 4);
  }
  Value y = call.as("GroupNormalization", {sum, call[1], call[2]},
                    {{"num_groups", {{call.integer("groups")}}}})
                .first();
  if (call.flag("activation")) y = call.as("Swish", {y}).first();
  return Values{relaid(y), relaid(sum)};
}

Results bias_split_gelu(const Call& call) {
  const Value sum = call[0] + call[1];
  const Dim half = floor_div(sum.size(-1), 2);
  const Values halves = split_along(sum, sum.rank() - 1, {half, half});
  return halves[0] * apply(Op::Gelu, halves[1]);
}

constexpr Operator kFusedOperators[] = {
    {"com.microsoft.NhwcConv", nhwc_conv, 3},
    {"com.microsoft.NhwcMaxPool", nhwc_max_pool},
    {"com.microsoft.GroupNorm", fused_group_norm, 3},
    {"com.microsoft.SkipGroupNorm", fused_group_norm, 5},
    {"com.microsoft.BiasSplitGelu", bias_split_gelu, 2},
    {"com.microsoft.BiasAdd",
     [](const Call& call) -> Results { return call[0] + call[1] + call[2]; }, 3},
};

}  // namespace

std::span<const Operator> fused_operators() { return kFusedOperators; }

}  // namespace keel::core::onnx
