// The one list of small graphs that every backend must compute as the reference does.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace keel::core::test {

// A graph being built, with the inputs to run it on.
class Maker {
 public:
  // Floats are in [-1, 1], and integers in [low, high].
  Value input(const Extents& shape, DType dtype = DType::F32, int64_t low = 1, int64_t high = 9);
  // An input whose sizes on these axes are symbols.
  Value dynamic(const Extents& shape, const Axes& axes);
  // Scaled so that a sum of `fan_in` products is about 1.
  Value weights(const Extents& shape, int64_t fan_in = 1);
  // A constant of whole numbers in [low, high].
  Value integers(const Extents& shape, DType dtype, int64_t low, int64_t high);

  Builder builder;
  std::vector<Tensor> inputs;

 private:
  Tensor random(const Extents& shape, DType dtype, double low, double high);

  std::mt19937 random_{7};
};

struct Case {
  std::string name;
  std::function<Values(Maker&)> outputs;
};

struct Example {
  explicit Example(const std::function<Values(Maker&)>& outputs);
  Bindings bindings() const;

  Graph graph;
  std::vector<Tensor> inputs;
};

const std::vector<Case>& all_cases();
Example example(const std::string& name);

}  // namespace keel::core::test
