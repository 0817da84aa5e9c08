// What the pipelines share.
#pragma once

#include "vision/model/geometry.h"
#include "vision/model/network.h"
#include "vision/model/runner.h"

namespace keel::vision {

struct Pipeline::State {
  State(const Settings& settings, const std::optional<Budget>& budget)
      : choices(settings), runner(budget) {}
  virtual ~State() = default;

  // Loads the model, and learns what its files say.
  [[gnu::visibility("hidden")]] Network load(const std::string& path);

  Choices choices;
  std::optional<Geometry> geometry;  // If the model's files state it.
  Runner runner;
};

}  // namespace keel::vision
