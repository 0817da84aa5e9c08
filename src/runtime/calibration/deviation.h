#pragma once

#include <vector>

#include "graph/tensor.h"

namespace keel::core {

// How far a model's results are from those expected, over any number of runs.
class Deviation {
 public:
  // Elements that are not expected to be finite do not count.
  void add(const std::vector<Tensor>& expected, const std::vector<Tensor>& got);
  // The root mean square error over the standard deviation, of the result where that is largest.
  // Always finite.
  float relative() const;

 private:
  struct Sums {
    double count = 0;
    double values = 0;
    double squares = 0;
    double squared_errors = 0;
  };

  std::vector<Sums> results_;
};

}  // namespace keel::core
