// A program as a list of kernels, for any input sizes.
#pragma once

#include <vector>

#include "plan/step.h"

namespace keel::core {

// A constant in the form that one or more steps read it in.
struct Weight {
  Tensor source;
  Layout layout;
  int64_t bytes = 0;

  // The source's elements in the layout.
  Tensor packed() const;
  // The same, written to host memory that is zeroed.
  void pack(std::byte* memory) const;
};

struct Schedule {
  Schedule(Program optimised, const Target& target);
  // Steps point into the program.
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  // Of a value that has a buffer.
  Access access(ValueId value) const;

  Program program;  // Its constants have handed their elements to `weights`.
  std::vector<Step> steps;
  std::vector<Weight> weights;
  int64_t weight_bytes = 0;  // With each rounded up to kAlignment.
};

}  // namespace keel::core
