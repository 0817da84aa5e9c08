// The first part of a pipeline alone, for a model that has no pipeline.
#pragma once

#include "keel/vision.hpp"

namespace keel::vision {

class Preprocessor : public Pipeline {
 public:
  // For the model's input of that name. It runs on the CPU, and its settings are only those of
  // preprocessing.
  Preprocessor(const Model& model, const std::string& input, const Settings& settings);

  // What that input takes for the image.
  Tensor operator()(const Image& image);
};

}  // namespace keel::vision
