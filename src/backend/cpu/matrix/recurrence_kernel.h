#pragma once

#include <optional>

#include "backend/cpu/machine.h"
#include "plan/host_backend.h"

namespace keel::core::cpu {

// A task takes some sequences of one direction through all their steps, with its own packed copy of
// the weights.
class BlockedRecurrence {
 public:
  // Empty unless the step is a Recurrence of float32. Its operands must be whole and dense.
  static std::optional<BlockedRecurrence> of(const Step& step, const Bindings& bindings,
                                             const Machine& machine);

  int64_t workspace_bytes() const;
  std::function<void()> work(const Launch& launch, Machine& machine) const;

 private:
  class Kernel;

  int64_t steps_ = 0;
  int64_t batch_ = 0;
  int64_t size_ = 0;
  int64_t states_ = 0;
  int64_t gates_ = 0;
  int64_t terms_ = 0;
  int64_t panel_width_ = 0;
  int64_t padded_width_ = 0;  // Of all the gates.
  int64_t task_items_ = 0;
  int64_t tasks_ = 0;
  int64_t seats_ = 0;
  int64_t thread_elements_ = 0;
};

}  // namespace keel::core::cpu
