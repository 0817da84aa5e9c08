// From an image of any size to a model's input, on the device.
#pragma once

#include <list>

#include "vision/model/colours.h"
#include "vision/model/resampling.h"
#include "vision/model/runner.h"

namespace keel::vision {

// Where an image lies in the network's input.
struct Framing {
  Placement rows;
  Placement columns;

  // x or y in the image, of a position in the input. Pixels' edges are at whole numbers.
  float x_of(float x) const;
  float y_of(float y) const;
};

// The settings `size`, `resize`, `crop`, `multiple`, `fill` and `filter`, and those of Colours.
class Intake {
 public:
  Intake(Choices& choices, const Layout& layout);

  // Declares the inputs that `feed` fills. The result is float32 [1, channels, height, width].
  Value add_to(Graph& graph, const std::string& name) const;
  // Appends them to `inputs`. They are valid until the next call.
  Framing feed(const Tensor& image, const Runner& runner, Tensors& inputs);

  // Of the network's input, if it is the same for all images.
  std::optional<Size> size() const;

 private:
  enum class Fit : uint8_t { Stretch, Cover, Letterbox, Corner, Within, Shrink, None };

  Framing framing_of(Size image) const;
  Tensor canvas_for(Size image, const Runner& runner);

  Colours colours_;
  Fit fit_ = Fit::Stretch;
  Size size_;
  double crop_ = 1;
  int64_t multiple_ = 1;
  double fill_ = 0;
  Filter filter_ = Filter::Linear;
  std::list<Tensor> canvases_;  // The last used first.
};

}  // namespace keel::vision
