// The graphs that are run on samples to calibrate a model. They hold what comes before its first
// pause, and take the model's inputs.
#pragma once

#include <span>

#include "passes/calibration.h"

namespace keel::core {

class Survey {
 public:
  Survey(const Graph& model, const Target& target, Precision precision);

  // Lists every layer, and gathers what `record` is given.
  Calibration& calibration() { return calibration_; }

  // Its outputs describe what the layers read.
  Graph observing() const;
  // Takes in one run of that. Throws `invalid_input` if something is not finite.
  void record(std::span<const Tensor> outputs);
  // Once all is recorded: the graph of `quantise_switchably`. Its outputs are the model's results,
  // or the floats before a softmax, sorting, an index or a pause that makes those.
  Graph trial();
  // Before anything is recorded: a graph that needs the memory that `trial` will.
  Graph likeness_of_trial() const;

 private:
  const Target& target_;
  Graph graph_;
  std::vector<ValueId> layers_;  // As in the calibration.
  Calibration calibration_;
};

}  // namespace keel::core
