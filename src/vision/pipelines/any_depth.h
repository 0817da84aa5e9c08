// What the pipelines from images to an image share: they take 8 or 16 bits, and give the same.
#pragma once

#include "vision/image/pixels.h"
#include "vision/pipelines/any_size.h"
#include "vision/pipelines/pipeline.h"

namespace keel::vision {

// A graph takes one type. It is built again when the depth changes, so that only one engine at a
// time counts against the memory budget.
class AnyDepth : public Pipeline::State {
 public:
  // Throws `unsupported` for an image that is too large for the model.
  void prepare_for(const Tensor& image);

 protected:
  AnyDepth(const std::string& path, const Settings& settings, const std::optional<Budget>& budget)
      : State(settings, budget), network_(load(path)) {}

  // A constructor ends with this. The setting `depth` says which to build first.
  void start();
  // Starts the runner on a graph for images of that type, whose samples go up to `white`.
  virtual void build(keel_dtype dtype, double white) = 0;

  Network network_;
  std::optional<AnySize::Limit> limit_;

 private:
  void use(keel_dtype dtype);

  std::optional<keel_dtype> dtype_;
};

}  // namespace keel::vision
