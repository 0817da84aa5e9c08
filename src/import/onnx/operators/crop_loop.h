// TensorFlow's CropAndResize, which tf2onnx writes as a Loop that resizes one box at a time.
#pragma once

#include <algorithm>

#include "graph/primitives/grid_sample.h"
#include "import/onnx/operator.h"

namespace keel::core::onnx {

class CropLoop {
 public:
  // `loop` carries nothing, and goes on for all its trips.
  CropLoop(const Call& loop, const Body& body) : loop_(loop), body_(body) {}

  // All the crops as one sampling, or null if the body does anything else.
  Value lower(const Dim& trips) const {
    const Step squeeze = maker(body_.outputs.back(), "Squeeze");
    const Step resize = maker(transposed(squeeze[0], {0, 2, 3, 1}), "Resize");
    if (!resize.operation || !lists(squeeze, 1, "axes", {0})) return {};
    const Call options = loop_.for_attributes_of(*resize.operation);
    if (options.text("coordinate_transformation_mode", "") != "tf_crop_and_resize" ||
        options.text("mode", "") != "linear" || options.has("antialias") || options.has("axes") ||
        options.has("exclude_outside") || options.has("keep_aspect_ratio_policy"))
      return {};

    const Slot channels_last = transposed(resize[0], {0, 3, 1, 2});
    const Step image = maker(channels_last == kLeftOut ? resize[0] : channels_last, "Slice");
    const Step sizes = maker(resize[3], "Concat", 2);
    const Step roi = maker(resize[1], "Concat", 2);
    const Step starts = maker(roi[0], "Concat", 2);
    const Step ends = maker(roi[1], "Concat", 2);
    const Slot box = sliced(starts[1], 0, 2);
    if (!takes_one(image) || maker(sliced(sizes[0], 0, 2), "Shape", 1)[0] != resize[0] ||
        !holds(starts[0], {0, 0}) || !holds(ends[0], {1, 1}) || box != sliced(ends[1], 2, 4) ||
        !holds(maker(box, "Reshape")[1], {4}))
      return {};
    const Value x = outer(image[0]);
    const Value owners = row_source(image[1]);
    const Value boxes = row_source(maker(box, "Reshape")[0]);
    const Value size = outer(sizes[1]);
    if (!x || !owners || !boxes || !size || x.rank() != 4 || !is_float(x.dtype())) return {};
    expect_shape(boxes, {trips, 4});
    expect_shape(size, {2});
    return sample(channels_last == kLeftOut ? x : transpose(x, {0, 3, 1, 2}), owners, boxes,
                  loop_.sizes_of(size), options.real("extrapolation_value", 0));
  }

 private:
  // An operation of the body, or none. An input that it lacks is kLeftOut.
  struct Step {
    const Operation* operation = nullptr;

    Slot operator[](size_t input) const {
      return operation && input < operation->inputs.size() ? operation->inputs[input] : kLeftOut;
    }
  };

  const Operation* making(Slot slot) const {
    const auto found = std::ranges::find_if(body_.operations, [&](const Operation& operation) {
      return std::ranges::count(operation.outputs, slot) > 0;
    });
    return slot == kLeftOut || found == body_.operations.end() ? nullptr : &*found;
  }

  Step maker(Slot slot, std::string_view name, size_t most_inputs = 4) const {
    const Operation* found = making(slot);
    const bool fits = found && found->op->name == name && found->inputs.size() <= most_inputs;
    return {fits && (name != "Shape" || found->attributes.empty()) ? found : nullptr};
  }

  // Null unless it is the same in every iteration.
  Value outer(Slot slot) const {
    if (slot == kLeftOut || making(slot) || std::ranges::count(body_.inputs, slot) > 0) return {};
    const Item item = loop_.run({.outputs = {slot}}).front();
    return item.as<Value>() ? item.tensor() : Value();
  }

  bool holds(Slot slot, const Extents& numbers) const {
    const Value value = outer(slot);
    return value && value.constant() && value.constant()->count() == std::ssize(numbers) &&
           std::ranges::equal(loop_.elements_of(value), numbers, [](const Expr& x, int64_t number) {
             return x.is(static_cast<double>(number));
           });
  }

  bool lists(const Step& step, size_t input, std::string_view name, const Extents& numbers) const {
    return holds(step[input], numbers) ||
           (step.operation && loop_.for_attributes_of(*step.operation).integers(name) == numbers);
  }

  // These two give what the slot is made from in that way, or kLeftOut.
  Slot transposed(Slot slot, const Extents& order) const {
    const Step step = maker(slot, "Transpose", 1);
    return lists(step, 1, "perm", order) ? step[0] : kLeftOut;
  }
  Slot sliced(Slot slot, int64_t start, int64_t end) const {
    const Step step = maker(slot, "Slice");
    return holds(step[1], {start}) && holds(step[2], {end}) ? step[0] : kLeftOut;
  }

  // Whether a Slice takes one element of the first axis.
  bool takes_one(const Step& slice) const {
    const Step next = maker(slice[2], "Add");
    return next[0] == slice[1] && holds(next[1], {1}) &&
           (slice[3] == kLeftOut || holds(slice[3], {0}));
  }

  // The tensor of which the slot is this iteration's row.
  Value row_source(Slot slot) const {
    const Step slice = maker(slot, "Slice");
    return takes_one(slice) && slice[1] == body_.inputs[0] ? outer(slice[0]) : Value();
  }

  // Boxes are y1, x1, y2, x2, with 0 and 1 at the centres of the outer pixels.
  static Value sample(Value x, Value owners, Value boxes, const Shape& size, double beyond) {
    using In = const Expr&;
    Builder& builder = x.builder();
    const Dim count = boxes.size(0);
    Values inputs{x, owners};
    Value inside = scalar(builder, 1, DType::Bool);
    for (int64_t axis = 0; axis < 2; ++axis) {
      const Expr last = real_value(x.size(2 + axis) - 1);
      const auto position = [&](In start, In end, In index) {
        const Expr across = cast(index, DType::F32) * (end - start) * last;
        return select(nonnegative(size[axis] - 2),
                      start * last + across / real_value(size[axis] - 1),
                      (start + end) * 0.5 * last);
      };
      const auto edge = [&](int64_t which) { return cast(slice(boxes, 1, which, 1), DType::F32); };
      const Value positions =
          map(position, edge(axis), edge(axis + 2), indices_along(builder, {size[axis]}, 0));
      inputs.push_back(insert_axis(positions, 2));
      inside = map([&](In others, In at) { return others & (at >= 0) & (at <= last); }, inside,
                   insert_axis(insert_axis(positions, 2 - axis), 3));
    }
    inputs.push_back(filled(builder, {DType::F32, {count}}, 1));
    const Value crops = transpose(builder.add(RegionSample(), inputs), {0, 2, 3, 1});
    return beyond == 0 ? crops : where(inside, crops, scalar(builder, beyond, x.dtype()));
  }

  const Call& loop_;
  const Body& body_;
};

}  // namespace keel::core::onnx
