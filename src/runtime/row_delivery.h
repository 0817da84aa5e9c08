// Hands a run's outputs to the caller row by row, and gives their pages back to the system.
#pragma once

#include <vector>

#include "graph/tensor.h"
#include "keel/keel.h"

namespace keel::core {

class RowDelivery {
 public:
  RowDelivery(keel_row_sink sink, void* context, size_t outputs)
      : sink_(sink), context_(context), delivered_(outputs) {}

  // The first `bytes` of that output are complete. The tensor is on the host, and nobody else's.
  void advance(size_t output, const Tensor& tensor, int64_t bytes);

 private:
  keel_row_sink sink_;
  void* context_;
  std::vector<int64_t> delivered_;  // Rows, by output.
};

}  // namespace keel::core
