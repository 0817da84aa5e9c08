// Attention a block of keys at a time, with a running softmax. It works on transposes, with a query
// in each lane: keys and values then need no transposing, and no vector is summed across.
#pragma once

#include <optional>

#include "backend/cpu/machine.h"
#include "graph/primitives/attention.h"
#include "plan/host_backend.h"
#include "plan/problem.h"

namespace keel::core::cpu {

class BlockedAttention {
 public:
  // Empty unless the step is a float32 Attention that can be localised.
  static std::optional<BlockedAttention> of(const Step& step, const Bindings& bindings,
                                            Machine& machine);

  int64_t workspace_bytes() const;
  HostBackend::Kernel kernel(const Launch& launch) const;

 private:
  BlockedAttention(Problem problem, const Attention& attention, Machine& machine);

  class Task;

  Machine& machine_;
  Problem problem_;
  float scale_;
  bool zeroes_nan_weights_;
  int64_t panel_queries_;
  int64_t task_queries_;
  int64_t block_keys_;
  int64_t tasks_per_head_;
  int64_t tasks_;
  int64_t thread_elements_;
};

}  // namespace keel::core::cpu
