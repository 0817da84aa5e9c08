// A kernel reports a failed check, such as an index out of range, in a word of device memory. This
// brings those words to the host without making it wait.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/cuda/driver/driver.h"
#include "plan/loop_nest.h"

namespace keel::core::cuda {

// What a fault word holds unless a kernel has lowered it to a Fault's number.
constexpr uint32_t kNoFault = ~uint32_t{0};

using Faults = std::shared_ptr<const std::vector<Fault>>;

// Each launch that can fault is followed by a copy of its word into a slot of pinned memory.
class FaultLog {
 public:
  explicit FaultLog(const Device& device) : device_(device) {}

  // If so, `check` must be called before the next `record`.
  bool is_full() const { return queued_.size() == kSlots; }
  // A launch captured into the caller's graph keeps its slot for good, as any replay may write it.
  void record(CUdeviceptr word, const Faults& faults, CUstream stream, bool is_captured);
  // The copies must have ended. Throws the first fault, and clears the log.
  void check();

  size_t size() const { return queued_.size(); }
  void truncate(size_t size) noexcept { queued_.resize(std::min(size, queued_.size())); }

 private:
  static constexpr size_t kSlots = 1024;

  struct Captured {
    std::shared_ptr<std::byte> slot;
    Faults faults;
  };

  const Device& device_;
  std::shared_ptr<std::byte> slots_;
  std::vector<Faults> queued_;  // By slot.
  std::vector<Captured> captured_;
};

}  // namespace keel::core::cuda
