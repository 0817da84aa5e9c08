// From an image of any size to a model's input, on the device.
#pragma once

#include "vision/model/colours.h"
#include "vision/model/geometry.h"
#include "vision/model/input_canvas.h"
#include "vision/model/runner.h"

namespace keel::vision {

// The settings `filter` and `fill`, and those of Geometry and Colours.
class Intake {
 public:
  // `stated` is what the model's files say.
  Intake(Choices& choices, const Layout& layout, const std::optional<Geometry>& stated);

  // Both are float32.
  struct Input {
    Value pixels;  // [1, channels, height, width]
    Value mask;    // [height, width]: 1 in the image, and 0 in its padding.
  };
  // Declares the inputs that `feed` fills.
  Input add_to(Graph& graph, const std::string& name) const;
  // Appends them to `inputs`. They are valid until this thread's next call.
  Framing feed(const Image& image, const Runner& runner, Tensors& inputs);

  // Of the network's input, if it is the same for all images.
  std::optional<Size> size() const {
    return geometry_.window_step > 0 ? std::nullopt : geometry_.window;
  }

 private:
  Colours colours_;
  Geometry geometry_;
  Filter filter_ = Filter::Linear;
  std::optional<double> fill_ = 0;  // Null for the colour that normalises to zero.
  InputCanvases canvases_;
};

// Shows nothing, so that what a model gives for it says more of the model than of an image.
Tensor grey_image(Size size);

}  // namespace keel::vision
