// What a vendor library offers for a matrix step.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/cuda/driver.h"
#include "graph/primitives/epilogue.h"
#include "passes/target.h"
#include "plan/problem.h"

namespace keel::core::cuda {

// How much of a step's epilogue a routine applies. A generated kernel does the rest in place.
enum class Finish : uint8_t { Nothing, AllButActivation, All };

struct Request {
  const Node& node;
  Problem problem;  // Its offsets only say how the operands are aligned.
  Precision precision = Precision::Fp32;
  int64_t workspace_bytes = 0;
  size_t most = 1;         // How many routines are wanted, the likeliest first.
  bool is_fixed = false;   // The step has no other size, so a kernel may be compiled for this one.
  bool has_rival = false;  // Keel has a kernel of its own for it, so none is worth compiling.
};

// Pointers are to the first element of each piece.
struct Call {
  std::vector<void*> inputs;
  void* output = nullptr;
  void* workspace = nullptr;
};

struct Routine {
  std::string name;
  Finish finish = Finish::All;
  // Throws `internal` if the library turns out not to be able to.
  std::function<void(const Call&, CUstream)> enqueue;
};

using Routines = std::vector<Routine>;

// Evenly spaced elements.
struct Run {
  int64_t size = 1;
  int64_t stride = 0;
};
// Axes of a piece, outermost first, as one, if their strides allow it.
std::optional<Run> merged(const Piece& piece, const Axes& axes);

// Empty for Attention.
Epilogue epilogue_of(const Node& node);
// In bytes, of the first element of a piece in an aligned buffer.
int64_t alignment_of(const Piece& piece, DType dtype);

}  // namespace keel::core::cuda
