#include "vision/model/intake.h"

#include <algorithm>
#include <bit>

namespace keel::vision {
namespace {

// An image is copied into the corner of a canvas with sides like this, so that a folder of many
// sizes needs few plans.
int64_t canvas_side(int64_t side) {
  constexpr int64_t kLeast = 512;
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(side, kLeast)));
  return power > kLeast && side <= power / 4 * 3 ? power / 4 * 3 : power;
}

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

// From lines of RGB samples, [lines, 3 * width], to [lines, 3, new width].
Value resample_columns(const Value& lines, const Table& columns) {
  Graph& graph = *lines.graph;
  const Value samples = cast(columns.indices, KEEL_INT64) * graph.integers({3}) +
                        graph.integers({0, 1, 2}, {3, 1, 1});
  return sum(cast(gather(lines, samples, 1), KEEL_FLOAT32) * columns.weights, 2);
}

// Along the first axis. `others` are the axes of a line, counted from 2.
Value resample_rows(const Value& lines, const Table& rows, const Shape& others) {
  return sum(cast(gather(lines, rows.indices), KEEL_FLOAT32) * unsqueeze(rows.weights, others), 0);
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
  const auto table = [&](const char* axis, int64_t Size::* side) {
    const bool has_two_taps = filter_ == Filter::Linear || filter_ == Filter::Darknet;
    const Shape shape{has_two_taps ? 2 : -1, size() ? (*size()).*side : -1};
    return Table{graph.input(name + axis, KEEL_INT32, shape),
                 graph.input(name + axis + "_weights", KEEL_FLOAT32, shape)};
  };
  const Table rows = table("_rows", &Size::height);
  const Table columns = table("_columns", &Size::width);
  // Rows first is faster. But Pillow does columns first, and keeps eight bits in between.
  const bool rounds_twice =
      !geometry_.keeps_fractions && filter_ >= Filter::TorchCubic && filter_ != Filter::Nearest;
  const Value planes =
      rounds_twice ? resample_rows(in_eight_bits(resample_columns(canvas, columns)), rows, {2, 3})
                   : resample_columns(resample_rows(canvas, rows, {2}), columns);
  const Value mask = unsqueeze(rows.coverage(), {1}) * columns.coverage();

  Value pixels = transpose(planes, {0, 2, 1});
  if (fill_.value_or(0) != 0) pixels = pixels + (graph.number(1) - unsqueeze(mask, {2})) * *fill_;
  pixels = colours_.encode(geometry_.keeps_fractions ? pixels : in_eight_bits(pixels));
  return {fill_ ? pixels : pixels * mask, mask};
}

Tensor Intake::canvas_for(Size image, const Runner& runner) {
  const Shape shape{canvas_side(image.height), canvas_side(image.width) * 3};
  const Tensor* kept = canvases_.find(shape);
  return kept ? *kept : canvases_.insert(shape, runner.buffer(KEEL_UINT8, shape));
}

Framing Intake::feed(const Tensor& image, const Runner& runner, Tensors& inputs) {
  const Size given = size_of_image(image);
  require_pixels({canvas_side(given.width) / 2, canvas_side(given.height) / 2});
  const Tensor canvas = canvas_for(given, runner);
  const int64_t pitch = canvas_side(given.width) * 3;
  const uint8_t* from = image.data<uint8_t>().data();
  uint8_t* to = canvas.data<uint8_t>().data();
  for (int64_t y = 0; y < given.height; ++y)
    std::copy_n(from + y * given.width * 3, given.width * 3, to + y * pitch);

  const Framing framing = geometry_.frame(given);
  const Taps rows(framing.rows, filter_, /*is_vertical=*/true);
  const Taps columns(framing.columns, filter_);
  inputs.insert(inputs.end(),
                {canvas, rows.indices, rows.weights, columns.indices, columns.weights});
  return framing;
}

Tensor grey_image(Size size) {
  Tensor image = Tensor::zeros(KEEL_UINT8, {size.height, size.width, 3});
  std::ranges::fill(image.data<uint8_t>(), 128);
  return image;
}

}  // namespace keel::vision
