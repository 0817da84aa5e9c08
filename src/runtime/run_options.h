// Where a run's results go, and what it must wait for.
#pragma once

#include <functional>
#include <vector>

#include "plan/backend.h"
#include "runtime/model.h"

namespace keel::core {

// Is told how many of an output's first bytes a tiled run has completed.
using Progress = std::function<void(size_t output, const Tensor& tensor, int64_t bytes)>;

struct RunOptions {
  // The caller's tensors, in the model's order. One that is missing or null is made, on the host
  // unless its entry says otherwise.
  std::vector<Argument> outputs;
  void* stream = nullptr;    // The caller's CUDA stream.
  bool is_enqueued = false;  // Then the call may return before the run has ended.
  Progress progress;

  bool is_on_device(size_t output) const {
    return output < outputs.size() && outputs[output].is_on_device;
  }
  // The tensor for an output. Throws `invalid_input` if the caller's does not fit. One that
  // is made on the device needs the backend.
  Tensor tensor_for(size_t index, DType dtype, const Extents& shape,
                    Backend* backend = nullptr) const;
  // Whether the run has a stream or a tensor that only a GPU in this process can use.
  bool needs_gpu(const Feed& feed) const;
  // Throws `invalid_input` if an output shares bytes with another tensor. A tiled run reads inputs
  // after it has written outputs.
  void check_apart(const Feed& feed) const;
};

}  // namespace keel::core
