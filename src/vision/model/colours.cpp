#include "vision/model/colours.h"

#include <algorithm>

#include "vision/text.h"

namespace keel::vision {
namespace {

Value swap_red_and_blue(const Value& pixels) {
  Graph& graph = *pixels.graph;
  const Value last = graph.integers({-1});
  return op("Slice", {pixels, last, graph.integers({-kEnd}), last, last});
}

}  // namespace

Colours::Colours(Choices& choices, const Layout& layout)
    : channels_(layout.channels == 1 ? 1 : 3), is_float_(Port{"", layout.dtype, {}}.is_float()) {
  // A model that takes bytes normalises them itself, whatever its processor would do.
  if (layout.dtype == KEEL_UINT8)
    choices.overrule({{"range", "255"}, {"mean", "0"}, {"std", "1"}});
  else
    choices.require_settled({"mean", "std"});
  if (!is_float_)
    choices.guess({{"range", "255"}, {"mean", layout.dtype == KEEL_INT8 ? "128" : "0"}});
  choices.guess({{"channels", "rgb"}, {"range", "1"}, {"mean", "0"}, {"std", "1"}});
  if (channels_ > 1) is_bgr_ = choices.one_of("channels", {"rgb", "bgr"}) == "bgr";
  range_ = choices.number("range", 1e-6, 1e6);
  mean_ = choices.for_channels("mean");
  deviation_ = choices.for_channels("std");
  if (std::ranges::count(deviation_, 0) > 0) fail(KEEL_INVALID_INPUT, "--std must not be 0");
}

Value Colours::for_channels(Graph& graph, const std::vector<float>& values) const {
  if (std::ranges::count(values, values.front()) == 3) return graph.number(values.front());
  return graph.floats({values.begin(), values.begin() + channels_});
}

Value Colours::encode(const Value& pixels, double white) const {
  Graph& graph = *pixels.graph;
  Value x = channels_ == 1 ? luma(pixels) : is_bgr_ ? swap_red_and_blue(pixels) : pixels;
  x = x / (white / range_);
  if (std::ranges::count(mean_, 0) < 3) x = x - for_channels(graph, mean_);
  if (std::ranges::count(deviation_, 1) < 3) x = x / for_channels(graph, deviation_);
  return unsqueeze(transpose(is_float_ ? x : op("Round", {x}), {2, 0, 1}), {0});
}

Value Colours::decode(const Value& images, double white) const {
  Graph& graph = *images.graph;
  Value x = transpose(op("Squeeze", {images, graph.integers({0})}), {1, 2, 0});
  x = (x * for_channels(graph, deviation_) + for_channels(graph, mean_)) * (white / range_);
  return is_bgr_ ? swap_red_and_blue(x) : x;
}

// BT.601, as JPEG and OpenCV have it.
Value luma(const Value& pixels) {
  return slice(pixels, -1, 0, 1) * 0.299 + slice(pixels, -1, 1, 2) * 0.587 +
         slice(pixels, -1, 2, 3) * 0.114;
}

}  // namespace keel::vision
