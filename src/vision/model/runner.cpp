#include "vision/model/runner.h"

#include "vision/text.h"

namespace keel::vision {

void Runner::start(const Model& model, Choices& choices, const Feeder& feeder) {
  constexpr size_t kMostSamples = 64;
  model_ = model;
  for (const char* key :
       {"device", "precision", "max-error", "memory", "threads", "seed", "isolate"})
    if (const auto value = choices.find(key)) options_.set(key, *value);
  if (budget_ && choices.is_given("memory"))
    throw BadSetting("a pipeline that shares a budget takes no `memory` setting");
  if (budget_) options_.share(*budget_);
  const bool needs_samples = is_among(choices.find("precision").value_or(""), {"int8", "fp8"});
  const std::optional<std::string> folder = choices.find("calibration");
  choices.require_all_used();
  if (folder && needs_samples) {
    const std::vector<std::string> paths = images_in(*folder);
    if (paths.empty()) fail(KEEL_INVALID_INPUT, "\"{}\" has no images to calibrate on", *folder);
    for (size_t i = 0; i < paths.size(); i += (paths.size() - 1) / kMostSamples + 1)
      options_.add_sample(
          feeder(read_image(paths[i]), read_image(paths[std::min(i + 1, paths.size() - 1)])));
  }
  try {
    build();
  } catch (const Error& error) {
    // Only a saved engine brings its own calibration.
    if (!needs_samples || folder || error.code() != KEEL_INVALID_INPUT) throw;
  }
}

void Runner::build() {
  engine_.emplace(*model_, options_);
  session_.emplace(*engine_);
  model_.reset();
  options_ = Options();
}

Tensor Runner::buffer(keel_dtype dtype, const Shape& shape) const {
  return engine_ ? engine_->pinned_zeros(dtype, shape) : Tensor::zeros(dtype, shape);
}

Tensors Runner::run(const Tensors& inputs) {
  if (!session_) {
    options_.add_sample(inputs);
    build();
  }
  return session_->run(inputs);
}

}  // namespace keel::vision
