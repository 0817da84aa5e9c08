#include "backend/cuda/driver/fault_log.h"

#include <utility>

#include "backend/cuda/driver/transfers.h"

namespace keel::core::cuda {
namespace {

uint32_t* words_in(const std::shared_ptr<std::byte>& memory) {
  return reinterpret_cast<uint32_t*>(memory.get());
}

}  // namespace

void FaultLog::record(CUdeviceptr word, const Faults& faults, CUstream stream, bool is_captured) {
  uint32_t* slot = nullptr;
  if (is_captured) {
    slot = words_in(captured_.emplace_back(allocate_pinned(device_, sizeof *slot), faults).slot);
  } else {
    if (!slots_) slots_ = allocate_pinned(device_, kSlots * sizeof *slot);
    slot = words_in(slots_) + queued_.size();
    queued_.push_back(faults);
  }
  *slot = kNoFault;
  KEEL_CU(device_.driver, cuMemcpyDtoHAsync, slot, word, sizeof *slot, stream);
}

void FaultLog::check() {
  std::optional<Fault> first;
  const auto take = [&](uint32_t& slot, const Faults& faults) {
    const uint32_t number = std::exchange(slot, kNoFault);
    if (number != kNoFault && !first) first = faults->at(number);
  };
  for (size_t i = 0; i < queued_.size(); ++i) take(words_in(slots_)[i], queued_[i]);
  queued_.clear();
  for (const auto& [slot, faults] : captured_) take(*words_in(slot), faults);
  if (first) first->raise();
}

}  // namespace keel::core::cuda
