// What the pipelines share whose model takes one image and nothing else.
#pragma once

#include "vision/model/intake.h"
#include "vision/pipelines/pipeline.h"

namespace keel::vision {

constexpr const char* kImageNetMean = "0.485,0.456,0.406";
constexpr const char* kImageNetDeviation = "0.229,0.224,0.225";

class OneImage : public Pipeline::State {
 public:
  using State::State;

 protected:
  // Throws `unsupported` unless the model takes just an image.
  static Layout layout_of(const Network& network);
  // What most classifiers and their backbones are trained with.
  void guess_imagenet(const Layout& layout);
  // A constructor ends with this. `decode` makes the graph's output from the model's.
  void start(const Network& network, const Layout& layout,
             const std::function<Value(const Values&)>& decode);
  Tensor run(const Image& image) { return runner.run_image(feed(image)).own(0); }

 private:
  // Appends the inputs that `decode` has declared.
  virtual void feed_decoder(const Framing&, const Image&, Tensors&) const {}

  Tensors feed(const Image& image);

  std::optional<Intake> intake_;
};

}  // namespace keel::vision
