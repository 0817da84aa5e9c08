#include "vision/model/intake.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

// An image is copied into the corner of a canvas with sides like this, so that a folder of many
// sizes needs few plans.
int64_t canvas_side(int64_t side) {
  constexpr int64_t kLeast = 512;
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(side, kLeast)));
  return power > kLeast && side <= power / 4 * 3 ? power / 4 * 3 : power;
}

int64_t scaled(int64_t side, double factor, double rounding) {
  return std::max<int64_t>(static_cast<int64_t>(static_cast<double>(side) * factor + rounding), 1);
}

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

float in_image(float position, const Placement& axis) {
  return static_cast<float>((position - static_cast<double>(axis.offset)) * axis.scale());
}

}  // namespace

float Framing::x_of(float x) const { return in_image(x, columns); }
float Framing::y_of(float y) const { return in_image(y, rows); }

Intake::Intake(Choices& choices, const Layout& layout) : colours_(choices, layout) {
  const auto position = [&](const char* key, const std::vector<std::string>& words) {
    return std::ranges::find(words, choices.one_of(key, words)) - words.begin();
  };
  if (layout.size) choices.doubt("resize", {"fit", "shrink", "none"});
  choices.guess({{"resize", "stretch"}, {"filter", "linear"}, {"fill", "0"}});
  choices.default_to({{"crop", "1"}, {"multiple", "1"}});
  fit_ = static_cast<Fit>(
      position("resize", {"stretch", "cover", "letterbox", "corner", "fit", "shrink", "none"}));
  if (layout.size) {
    size_ = *layout.size;
    if (choices.is_given("size") && choices.size("size") != size_)
      fail(KEEL_INVALID_INPUT, "the model's input is fixed at {}x{}, so --size cannot change it",
           size_.width, size_.height);
    if (fit_ >= Fit::Within)
      fail(KEEL_INVALID_INPUT, "that --resize needs a model that takes any size, not only {}x{}",
           size_.width, size_.height);
  } else if (fit_ != Fit::None) {
    size_ = choices.size("size");
  }
  if (fit_ <= Fit::Cover) crop_ = choices.number("crop", 0.01, 1);
  if (fit_ >= Fit::Within) multiple_ = choices.whole_number("multiple", 1, 1024);
  if (fit_ == Fit::Letterbox || fit_ == Fit::Corner || multiple_ > 1)
    fill_ = choices.number("fill", 0, 255);
  if (fit_ != Fit::None)
    filter_ = static_cast<Filter>(position("filter", {"linear", "bilinear", "bicubic"}));
}

std::optional<Size> Intake::size() const {
  return fit_ < Fit::Within ? std::optional(size_) : std::nullopt;
}

Framing Intake::framing_of(Size image) const {
  constexpr double kDown = 1e-6;
  constexpr double kNearest = 0.5;
  const auto resized_by = [&](double factor, double rounding) {
    return Size{scaled(image.width, factor, rounding), scaled(image.height, factor, rounding)};
  };
  Size resized = image;
  if (fit_ <= Fit::Cover) {
    resized = {scaled(size_.width, 1 / crop_, kDown), scaled(size_.height, 1 / crop_, kDown)};
    if (fit_ == Fit::Cover)
      resized = resized_by(
          std::max(ratio(resized.width, image.width), ratio(resized.height, image.height)), kDown);
  } else if (fit_ <= Fit::Corner) {
    resized = resized_by(
        std::min(ratio(size_.width, image.width), ratio(size_.height, image.height)), kNearest);
  } else if (fit_ != Fit::None) {
    const auto [shortest, longest] = std::minmax(size_.width, size_.height);
    const double factor = std::min(ratio(shortest, std::min(image.width, image.height)),
                                   ratio(longest, std::max(image.width, image.height)));
    resized = resized_by(fit_ == Fit::Shrink ? std::min(factor, 1.0) : factor, kDown);
  }
  const auto place = [&](int64_t source, int64_t side, int64_t fixed) {
    const int64_t target = size() ? fixed : (side + multiple_ - 1) / multiple_ * multiple_;
    return Placement{source, side, fit_ <= Fit::Letterbox ? (target - side) / 2 : 0, target};
  };
  return {place(image.height, resized.height, size_.height),
          place(image.width, resized.width, size_.width)};
}

// Both passes work along whole lines of samples, and never along the three of one pixel.
Value Intake::add_to(Graph& graph, const std::string& name) const {
  const Value canvas = graph.input(name, KEEL_UINT8, {-1, -1});
  const auto taps = [&](const char* axis, int64_t target) {
    const Shape table{filter_ == Filter::Linear ? 2 : -1, size() ? target : -1};
    const Value indices = graph.input(name + axis, KEEL_INT32, table);
    return std::pair(indices, graph.input(name + axis + "_weights", KEEL_FLOAT32, table));
  };
  const auto [rows, row_weights] = taps("_rows", size_.height);
  const auto [columns, column_weights] = taps("_columns", size_.width);
  const Value lines =
      sum(cast(gather(canvas, rows), KEEL_FLOAT32) * unsqueeze(row_weights, {2}), 0);
  const Value samples =
      cast(columns, KEEL_INT64) * graph.integers({3}) + graph.integers({0, 1, 2}, {3, 1, 1});
  Value pixels = transpose(sum(gather(lines, samples, 1) * column_weights, 2), {0, 2, 1});
  if (fill_ != 0) {
    const Value covered =
        unsqueeze(sum(row_weights, 0), {1, 2}) * unsqueeze(sum(column_weights, 0), {1});
    pixels = pixels + (graph.number(1) - covered) * fill_;
  }
  // Models were trained on images that were resized in eight bits.
  return colours_.encode(rounded(pixels, 255));
}

Tensor Intake::canvas_for(Size image, const Runner& runner) {
  constexpr size_t kMostKept = 6;
  const Shape shape{canvas_side(image.height), canvas_side(image.width) * 3};
  const auto found = std::ranges::find(canvases_, shape, &Tensor::shape);
  if (found != canvases_.end())
    canvases_.splice(canvases_.begin(), canvases_, found);
  else
    canvases_.push_front(runner.buffer(KEEL_UINT8, shape));
  if (canvases_.size() > kMostKept) canvases_.pop_back();
  return canvases_.front();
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

  const Framing framing = framing_of(given);
  const Taps rows(framing.rows, filter_);
  const Taps columns(framing.columns, filter_);
  inputs.insert(inputs.end(),
                {canvas, rows.indices, rows.weights, columns.indices, columns.weights});
  return framing;
}

}  // namespace keel::vision
