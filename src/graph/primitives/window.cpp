#include "graph/primitives/window.h"

namespace keel::core {

Dim Window::positions(const Dim& input) const {
  const Dim travel = input + before + after - span();
  if (!ceil || stride == 1) return floor_div(travel, stride) + 1;
  return min(ceil_div(travel, stride) + 1, ceil_div(input + before, stride));
}

Shape slide(const Windows& windows, const Shape& input, Requirements& requirements) {
  if (input.size() != windows.size() + 2)
    fail(Code::InvalidModel, "expected an input of rank {}, got shape {}", windows.size() + 2,
         input);
  Shape output = input;
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    if (std::min({window.size, window.stride, window.dilation}) < 1)
      fail(Code::InvalidModel, "kernel sizes, strides and dilations must be positive");
    requirements.nonnegative(min(window.before, window.after), "pads must not be negative");
    output[i + 2] = window.positions(input[i + 2]);
    requirements.nonnegative(output[i + 2] - 1, {"a window of {} does not fit an input of shape {}",
                                                 tap_counts(windows), input});
  }
  return output;
}

Box reach(const Windows& windows, Box out, const Extents& input, const Bindings& bindings) {
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    Interval& range = out[i + 2];
    range = Interval{bindings(window.source(range.begin, 0)),
                     bindings(window.source(range.end - 1, window.size - 1)) + 1}
                .clip(input[i + 2]);
  }
  return out;
}

Shape tap_counts(const Windows& windows) {
  Shape counts;
  for (const Window& window : windows) counts.emplace_back(window.size);
  return counts;
}

bool has_symbols(const Windows& windows) {
  return std::ranges::any_of(windows, [](const Window& window) {
    return window.before.has_symbols() || window.after.has_symbols();
  });
}

void for_each_tap(const Windows& windows, const Point& at, const Extents& input,
                  const Bindings& bindings,
                  const std::function<void(const Point& tap, const Point& from)>& visit) {
  Box taps;
  Point first;
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    first.push_back(at[i + 2] * window.stride - bindings(window.before));
    const auto taps_before = [&](int64_t index) {
      return index <= first[i] ? 0 : (index - first[i] - 1) / window.dilation + 1;
    };
    taps.push_back(Interval{taps_before(0), taps_before(input[i + 2])}.clip(window.size));
  }
  Point from = at;
  for_each_point(taps, [&](const Point& tap) {
    for (size_t i = 0; i < tap.size(); ++i) from[i + 2] = first[i] + tap[i] * windows[i].dilation;
    visit(tap, from);
  });
}

Tap locate(const Windows& windows, const Index& at, std::span<const Dim> tap, const Shape& input) {
  Tap located{at, truth(true)};
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    const Dim from = window.source(at[i + 2], tap[i]);
    if (!window.before.is(0)) located.inside = located.inside & nonnegative(from);
    if (!window.after.is(0) || window.ceil)
      located.inside = located.inside & nonnegative(input[i + 2] - 1 - from);
    located.from[i + 2] = from;
  }
  return located;
}

}  // namespace keel::core
