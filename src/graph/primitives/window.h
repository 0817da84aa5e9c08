// A window that slides over the spatial axes, 2 and up, of a [batch, channels, ...] tensor.
#pragma once

#include "graph/primitive.h"

namespace keel::core {

// One axis of it.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before;  // Padding, of the whole tensor only: a tile's edge is never padded.
  Dim after;
  bool ceil = false;  // Keeps a last position that overhangs, if it starts inside the input.

  Dim span() const { return Dim(size - 1) * dilation + 1; }
  Dim positions(const Dim& input) const;
  Dim source(const Dim& position, const Dim& tap) const {
    return position * stride + tap * dilation - before;
  }
  // Takes every input element once, in place.
  bool is_pointwise() const { return size == 1 && stride == 1 && before.is(0) && after.is(0); }
};

using Windows = std::vector<Window>;

// Checks the windows, and gives `input` with its spatial sizes replaced.
Shape slide(const Windows& windows, const Shape& input, Requirements& requirements);
// `out` with its spatial intervals replaced by those of the input that they read.
Box reach(const Windows& windows, Box out, const Extents& input, const Bindings& bindings);
Shape tap_counts(const Windows& windows);
bool has_symbols(const Windows& windows);

// Visits the taps of the window at `at` that are inside the input. `from` is `at` with its
// spatial indices replaced.
void for_each_tap(const Windows& windows, const Point& at, const Extents& input,
                  const Bindings& bindings,
                  const std::function<void(const Point& tap, const Point& from)>& visit);

struct Tap {
  Index from;
  Expr inside;
};
Tap locate(const Windows& windows, const Index& at, std::span<const Dim> tap, const Shape& input);

}  // namespace keel::core
