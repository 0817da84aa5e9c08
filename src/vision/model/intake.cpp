#include "vision/model/intake.h"

#include <algorithm>

namespace keel::vision {
namespace {

struct Table {
  Value indices;
  Value weights;

  // 1 where the image reaches, and otherwise 0.
  Value coverage() const {
    return op("Sign", {op("ReduceMax", {weights}, {{"axes", Shape{0}}, {"keepdims", int64_t{0}}})});
  }
};

// Halves go up, as in the libraries' fixed point. At a scale such as 2 they are common, and
// rounding them to even would darken the image enough to move scores.
Value in_eight_bits(const Value& x) {
  return op("Floor", {op("Clip", {x, x.graph->number(0), x.graph->number(255)}) + 0.5});
}

// From a canvas's lines to [lines, 3, new width]. Each channel has indices of its own.
Value resample_columns(const Value& lines, const Table& columns) {
  return sum(cast(gather(lines, columns.indices, 1), KEEL_FLOAT32) * columns.weights, 2);
}

// Along the first axis. `others` are the axes of a line, counted from 2.
Value resample_rows(const Value& lines, const Table& rows, const Shape& others) {
  return sum(cast(gather(lines, rows.indices), KEEL_FLOAT32) * unsqueeze(rows.weights, others), 0);
}

Value row_of(const Value& table, int64_t index) { return slice(table, 0, index, index + 1); }

// Of [height, 3, width]. Resampling is linear, so it may come first, which leaves fewer pixels to
// convert. Only the offset must then be weighed as the samples were.
Value to_rgb(const Value& planes, const Value& conversion, const Table& rows,
             const Table& columns) {
  const Value weight = unsqueeze(sum(rows.weights, 0), {1, 2}) * sum(columns.weights, 0);
  Value rgb = weight * row_of(conversion, InputCanvas::kOffset);
  for (const int64_t channel : {0, 1, 2})
    rgb = rgb + slice(planes, 1, channel, channel + 1) * row_of(conversion, channel);
  return rgb;
}

}  // namespace

Intake::Intake(Choices& choices, const Layout& layout, const std::optional<Geometry>& stated)
    : colours_(choices, layout), geometry_(Geometry::chosen(choices, stated, layout.size)) {
  choices.guess({{"filter", "linear"}, {"fill", "0"}});
  if (geometry_.fit != Geometry::Fit::None) {
    const std::vector<std::string> names(std::begin(kFilterNames), std::end(kFilterNames));
    filter_ = static_cast<Filter>(std::ranges::find(names, choices.one_of("filter", names)) -
                                  names.begin());
  }
  if (filter_ == Filter::Darknet && geometry_.fit == Geometry::Fit::Inside) {
    geometry_.rounding = Geometry::Rounding::Down;
    if (geometry_.anchor == Geometry::Anchor::Centre)
      geometry_.anchor = Geometry::Anchor::ExactCentre;
  }
  if (filter_ == Filter::Darknet || filter_ == Filter::Gaussian) geometry_.keeps_fractions = true;
  if (geometry_.pads())
    fill_ = choices.find("fill") == "mean" ? std::nullopt
                                           : std::optional(choices.number("fill", 0, 255));
}

// Both passes work along whole lines of samples, and never along the three of one pixel.
Intake::Input Intake::add_to(Graph& graph, const std::string& name) const {
  const Value canvas = graph.input(name, KEEL_UINT8, {-1, -1});
  const auto table = [&](const char* axis, int64_t Size::* side, Shape indices) {
    const bool has_two_taps = filter_ == Filter::Linear || filter_ == Filter::Darknet;
    const Shape shape{has_two_taps ? 2 : -1, size() ? (*size()).*side : -1};
    indices.insert(indices.end(), shape.begin(), shape.end());
    return Table{graph.input(name + axis, KEEL_INT32, indices),
                 graph.input(name + axis + "_weights", KEEL_FLOAT32, shape)};
  };
  const Table rows = table("_rows", &Size::height, {});
  const Table columns = table("_columns", &Size::width, {3});
  const Value conversion =
      graph.input(name + "_conversion", KEEL_FLOAT32, {InputCanvas::kRows, 3, 1});
  // Rows first is faster. But Pillow does columns first, and keeps eight bits in between.
  const bool rounds_twice =
      !geometry_.keeps_fractions && filter_ >= Filter::TorchCubic && filter_ != Filter::Nearest;
  const Value planes =
      rounds_twice ? resample_rows(in_eight_bits(resample_columns(canvas, columns)), rows, {2, 3})
                   : resample_columns(resample_rows(canvas, rows, {2}), columns);
  const Value mask = unsqueeze(rows.coverage(), {1}) * columns.coverage();

  Value rgb = to_rgb(planes, conversion, rows, columns);
  if (geometry_.keeps_fractions)  // Otherwise it is clipped below.
    rgb = op("Min", {op("Max", {rgb, row_of(conversion, InputCanvas::kLeast)}),
                     row_of(conversion, InputCanvas::kMost)});
  Value pixels = transpose(rgb, {0, 2, 1});
  if (fill_.value_or(0) != 0) pixels = pixels + (graph.number(1) - unsqueeze(mask, {2})) * *fill_;
  pixels = colours_.encode(geometry_.keeps_fractions ? pixels : in_eight_bits(pixels));
  return {fill_ ? pixels : pixels * mask, mask};
}

Framing Intake::feed(const Image& image, const Runner& runner, Tensors& inputs) {
  const InputCanvas canvas = canvases_.with(image, runner);
  const Framing framing = geometry_.frame(size_of_image(image));
  const Taps rows(framing.rows, filter_, /*is_vertical=*/true);
  const Taps columns(framing.columns, filter_);
  inputs.insert(inputs.end(),
                {canvas.lines, rows.indices, rows.weights, canvas.samples_of(columns.indices),
                 columns.weights, canvas.conversion()});
  return framing;
}

Tensor grey_image(Size size) {
  Tensor image = Tensor::zeros(KEEL_UINT8, {size.height, size.width, 3});
  std::ranges::fill(image.data<uint8_t>(), 128);
  return image;
}

}  // namespace keel::vision
