// New input values for each run of `keel bench --changing`.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "cli/inputs.h"

namespace keel::cli {

// Rewrites a feed's tensors in place, each time from their first values, as a camera's next frame
// might differ. Inputs that may steer the model, such as sizes, indices and scales, are left alone.
class ChangingFeed {
 public:
  // The feed's first `given_count` tensors are the user's, and the rest were generated.
  ChangingFeed(const Feed& feed, size_t given_count);

  // Of the inputs that change.
  std::vector<std::string> names() const;
  void advance();

 private:
  struct Input {
    std::string name;
    Tensor fed;
    Tensor original;  // As float32.
    Tensor scratch;   // As float32: `fed` itself if it has that type.
    bool is_generated;
  };

  void change(const Input& input, double shift);

  std::vector<Input> inputs_;
  std::mt19937 random_;
  std::vector<float> noise_;
};

}  // namespace keel::cli
