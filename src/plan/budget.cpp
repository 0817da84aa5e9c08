#include "plan/budget.h"

#include <chrono>

#include "base/cancellation.h"
#include "base/error.h"

namespace keel::core {

Budget::Turn::Turn(Budget& budget, bool is_exclusive)
    : gate_(budget.gate_.get()), is_exclusive_(is_exclusive) {
  if (const std::scoped_lock lock(gate_.mutex); try_to_enter()) return;

  constexpr std::chrono::milliseconds kBetweenCancellationChecks{5};
  const os::ForkScope forks(os::Forks::Allowed);
  std::unique_lock lock(gate_.mutex);
  const int waiter = is_exclusive ? 1 : 0;
  gate_.waiting_for_exclusive += waiter;
  try {
    while (!try_to_enter()) {
      check_cancelled();
      gate_.changed.wait_for(lock, kBetweenCancellationChecks);
    }
  } catch (...) {
    gate_.waiting_for_exclusive -= waiter;
    throw;
  }
  gate_.waiting_for_exclusive -= waiter;
}

Budget::Turn::~Turn() {
  const std::scoped_lock lock(gate_.mutex);
  --gate_.running;
  gate_.is_exclusive = false;
  gate_.changed.notify_all();
}

bool Budget::Turn::try_to_enter() {
  if (gate_.is_exclusive || (is_exclusive_ ? gate_.running : gate_.waiting_for_exclusive) > 0)
    return false;
  ++gate_.running;
  gate_.is_exclusive = is_exclusive_;
  return true;
}

bool Budget::charge(int64_t bytes) {
  for (int64_t held = held_bytes_; !limit_ || bytes <= *limit_ - held;)
    if (held_bytes_.compare_exchange_weak(held, held + bytes)) return true;
  return false;
}

void Budget::join(Member& member, const std::string& device) {
  const std::scoped_lock lock(members_mutex_.get());
  if (device_.empty()) device_ = device;
  if (device != device_)
    fail(Code::InvalidInput, "the budget is for {}, and the engine is on {}", device_, device);
  members_.push_back(&member);
}

void Budget::leave(Member& member) noexcept {
  const std::scoped_lock lock(members_mutex_.get());
  std::erase(members_, &member);
}

void Budget::reclaim(Reclaim what) {
  const std::scoped_lock lock(members_mutex_.get());
  for (Member* member : members_) member->reclaim(what);
}

}  // namespace keel::core
