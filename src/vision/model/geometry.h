// Where an image of any size goes in a network's input. Libraries differ by a pixel in how they
// round, which shifts all that a model sees, so each one's way can be said here.
#pragma once

#include <optional>

#include "vision/model/choices.h"
#include "vision/model/resampling.h"

namespace keel::vision {

// Where one image lies in the network's input.
struct Framing {
  Placement rows;
  Placement columns;
  bool is_exactly_centred = false;

  // x or y in the image, of a position in the input. Pixels' edges are at whole numbers.
  float x_of(float x) const;
  float y_of(float y) const;
};

// The steps are in the order of the members: a part of the image is resized, and put in a window.
struct Geometry {
  enum class Fit : uint8_t {
    Stretch,  // To the bounds.
    Cover,    // The least size that covers them. This and the next three keep the image's shape.
    Inside,   // The largest that lies inside them.
    Edges,    // The same, with the bounds turned as the image is.
    Shrink,   // As Edges, but never larger than the image.
    None,
    Closest,  // Of Cover and Inside, the one whose scale is nearer to 1.
  };
  enum class Rounding : uint8_t {
    Down,       // Of the exact quotient.
    Truncated,  // Of its float64 value, which may fall just short of a whole number.
    Nearest,
  };
  enum class Anchor : uint8_t {
    Centre,       // Of an odd difference, the odd pixel is at the end.
    EvenCentre,   // torchvision's crop, which rounds half a pixel to an even offset.
    ExactCentre,  // Darknet's: placed as by Centre, but boxes are read as if half a pixel counted.
    Corner,
  };

  // From the settings `resize`, `size`, `crop` and `multiple`, as far as the user gives them, and
  // otherwise from what the model's files state. `fixed` is the only size that the model takes.
  static Geometry chosen(Choices& choices, const std::optional<Geometry>& stated,
                         std::optional<Size> fixed);

  Framing frame(Size image) const;
  // Whether any of the input can lie outside the image.
  bool pads() const;

  // A centre crop first, whose width and height are these shares of the shorter side.
  std::optional<std::pair<double, double>> centre_shares;
  bool is_made_square = false;  // First, with black at the right or the bottom.

  Fit fit = Fit::None;
  Size bounds;
  Rounding rounding = Rounding::Down;
  bool keeps_fractions = false;  // The resized pixels are neither rounded nor clipped.
  int64_t step = 1;  // The resized sides are rounded to a multiple: up, or down if it is negative.
                     // With Closest, to the nearest.

  std::optional<Size> window;  // The input's size. Without one, that depends on the image.
  int64_t window_step = 0;     // If not 0, the window sheds its padding in steps of this size.
  Anchor anchor = Anchor::Centre;
  int64_t multiple = 1;  // With no window, the right and the bottom are padded to this.
};

}  // namespace keel::vision
