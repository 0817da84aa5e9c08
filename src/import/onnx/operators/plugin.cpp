// The nodes that exporters write for the plugins of TensorRT and mmdeploy.
#include <cmath>

#include "graph/primitives/opaque.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

// The plugin only looks at this many of an image's best scores.
constexpr int64_t kMostCandidates = 4096;

// Boxes are [batch, count, 4], and so two pairs of numbers.
struct BoxPairs {
  Value first;
  Value second;

  static BoxPairs of(Value boxes) { return {slice(boxes, 2, 0, 2), slice(boxes, 2, 2, 2)}; }
  BoxPairs ordered() const {
    return {apply(Op::Min, first, second), apply(Op::Max, first, second)};
  }
  Value joined() const { return concat({first, second}, 2); }
};

Value rows_at(Value boxes, Value positions) {
  return gather_along(cast(boxes, DType::F32), 1, positions.shape() + Shape{4},
                      insert_axis(positions, 2));
}

// The corners of the candidates, whose `positions` count the classes of each box in turn.
BoxPairs candidate_boxes(const Call& call, Value positions) {
  const Shape scores = call[1].shape();
  const Dim& batch = scores[0];
  const Value owners = map([&](In at) { return at / index_value(max(scores[2], 1)); }, positions);
  const bool by_class = call[0].rank() == 4 && !call[0].size(2).is(1);
  expect_shape(call[0], call[0].rank() == 4 ? Shape{batch, scores[1], by_class ? scores[2] : 1, 4}
                                            : Shape{batch, scores[1], 4});
  BoxPairs boxes =
      BoxPairs::of(rows_at(reshape(call[0], {batch, scores[1] * (by_class ? scores[2] : 1), 4}),
                           by_class ? positions : owners));

  const bool is_centred = call.flag("box_coding");
  if (call.optional(2)) {
    const BoxPairs anchors =
        BoxPairs::of(rows_at(broadcast_to(call[2], {batch, scores[1], 4}), owners));
    boxes = is_centred ? BoxPairs{boxes.first * anchors.second + anchors.first,
                                  apply(Op::Exp, boxes.second) * anchors.second}
                       : BoxPairs::of(boxes.ordered().joined() + anchors.ordered().joined());
  }
  if (!is_centred) return boxes;
  const Value half = map([](In size) { return size / 2; }, boxes.second);
  return {boxes.first - half, boxes.first + half};
}

// Every shape is fixed, so the run needs no count.
Results efficient_nms(const Call& call) {
  Builder& builder = call.builder();
  expect_rank(call[1], 3, 3);
  const Dim batch = call[1].size(0);
  const Dim classes = call[1].size(2);
  const int64_t most = call.integer("max_output_boxes");
  if (most < 1) fail(Code::InvalidModel, "max_output_boxes must be positive");

  const auto eligible = [&](In raw, In label) {
    const Expr score = call.flag("score_activation") ? apply(Op::Sigmoid, raw) : raw;
    const Expr is_background = equal(label, index_value(call.integer("background_class", -1)));
    return select((score >= call.real("score_threshold")) & ~is_background, score,
                  number(-HUGE_VAL, DType::F32));
  };
  const Value all =
      reshape(map(eligible, cast(call[1], DType::F32), indices_along(builder, {classes}, 0)),
              {batch, call[1].size(1) * classes});
  const Dim count = min(all.size(1), kMostCandidates);
  const Value positions = builder.add(Sort(count, true), {all});
  const Value scores = gather_along(all, 1, positions.shape(), positions);
  const Value labels =
      map([&](In at) { return apply(Op::Rem, at, index_value(max(classes, 1))); }, positions);
  const BoxPairs boxes = candidate_boxes(call, positions);

  const bool is_agnostic = call.flag("class_agnostic");
  const Shape groups{batch, is_agnostic ? 1 : classes, count};
  const Value candidates = map(
      [&](In score, In label, In group, In at) {
        return select((score > -HUGE_VAL) & (truth(is_agnostic) | equal(label, group)), at,
                      index_value(-1));
      },
      insert_axis(scores, 1), insert_axis(labels, 1), indices_along(builder, groups, 1),
      indices_along(builder, groups, 2));
  // The plugin also suppresses at exactly its threshold.
  const float overlap = std::nextafter(static_cast<float>(call.real("iou_threshold")), -HUGE_VALF);
  const Value survives = builder.add(
      Suppress(), {boxes.ordered().joined(), candidates, scalar(builder, overlap, DType::F32),
                   builder.add_constant(Tensor::of_integers({most}).reshaped({}))});
  const Value kept = cast(without_axes(reduce(survives, Op::Max, {1}), {1}), DType::I32);

  // The sort is stable, so the best stay first.
  const Value order = builder.add(Sort(min(count, most), true), {kept});
  const auto in_order = [&](Value x) { return gather_along(x, 1, order.shape(), order); };
  const Value is_kept = in_order(kept);
  const auto output = [&](Value x, DType type) {
    const auto or_zero = [](In v, In flag) { return select(flag > 0, v, number(0, v->type)); };
    const Value flags = x.rank() == 3 ? insert_axis(is_kept, 2) : is_kept;
    return pad_to(cast(map(or_zero, x, flags), type), 1, most);
  };
  return Values{reduce(is_kept, Op::Add, {1}),
                output(rows_at(boxes.joined(), order), call[0].dtype()),
                output(in_order(scores), call[1].dtype()), output(in_order(labels), DType::I32)};
}

// The modes are numbered as in PyTorch.
Results grid_sampler(const Call& call) {
  const auto named = [&](const char* name, const std::vector<std::string>& modes) {
    const auto number = static_cast<size_t>(call.integer(name, 0));
    if (number >= modes.size()) fail(Code::InvalidModel, "{} must be 0, 1 or 2", name);
    return Attribute{.texts = {modes[number]}};
  };
  return call.as("GridSample", {call[0], call[1]},
                 {{"mode", named("interpolation_mode", {"linear", "nearest", "cubic"})},
                  {"padding_mode", named("padding_mode", {"zeros", "border", "reflection"})}});
}

// `padding` has a number for each axis, or each of those twice.
Results deformable(const Call& call, const Values& inputs) {
  const bool is_doubled = call.integers("padding").size() == 4;
  const Extents pads = call.integers("padding", is_doubled ? 4 : 2, 0);
  return call.as("DeformConv", inputs,
                 {{"pads",
                   {is_doubled ? Extents{pads[0], pads[2], pads[1], pads[3]}
                               : Extents{pads[0], pads[1], pads[0], pads[1]}}},
                  {"strides", {call.integers("stride")}},
                  {"dilations", {call.integers("dilation")}},
                  {"group", {{call.integer("groups", 1)}}},
                  {"offset_group", {{call.integer("deform_groups", 1)}}}});
}

Results plain_deformable(const Call& call) { return deformable(call, {call[0], call[2], call[1]}); }

Results modulated_deformable(const Call& call) {
  return deformable(call, {call[0], call[3], call[1], call.optional(4), call[2]});
}

// Each region is its image's index, and then its corners.
Results indexed_roi_align(const Call& call) {
  if (call.text("mode", "avg") != "avg") fail(Code::Unsupported, "a mode other than \"avg\"");
  expect_shape(call[1], {call[1].size(0), 5});
  const Attribute mode{.texts = {call.flag("aligned", true) ? "half_pixel" : "output_half_pixel"}};
  return call.as("RoiAlign",
                 {call[0], slice(call[1], 1, 1, 4), cast(pick(call[1], 1, 0), DType::I64)},
                 {{"coordinate_transformation_mode", mode}});
}

constexpr Operator kPluginOperators[] = {
    {"EfficientNMS_TRT", efficient_nms, 3},
    {"TRT.EfficientNMS_TRT", efficient_nms, 3},
    {"mmdeploy.grid_sampler", grid_sampler, 2},
    {"mmdeploy.MMCVDeformConv2d", plain_deformable, 3},
    {"mmdeploy.MMCVModulatedDeformConv2d", modulated_deformable, 5},
    {"mmdeploy.MMCVRoiAlign", indexed_roi_align, 2},
    {"mmcv.MMCVModulatedDeformConv2d", modulated_deformable, 5},
    {"mmcv.MMCVRoiAlign", indexed_roi_align, 2},
};

}  // namespace

std::span<const Operator> plugin_operators() { return kPluginOperators; }

}  // namespace keel::core::onnx
