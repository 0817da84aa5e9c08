#include "base/cancellation.h"

#include <utility>

#include "base/error.h"

namespace keel::core {
namespace {

thread_local const CancellationScope* innermost = nullptr;

}  // namespace

CancellationScope::CancellationScope(const std::atomic<bool>* requested,
                                     std::optional<Seconds> limit)
    : outer_(std::exchange(innermost, this)), requested_(requested), limit_(limit) {
  if (limit_) start_ = std::chrono::steady_clock::now();
}

CancellationScope::CancellationScope(const CancellationScope* lent)
    : outer_(std::exchange(innermost, lent)) {}

CancellationScope::~CancellationScope() { innermost = outer_; }

const CancellationScope* CancellationScope::current() { return innermost; }

void CancellationScope::check() const {
  if (requested_ && requested_->load(std::memory_order_relaxed))
    fail(Code::Cancelled, "the call was cancelled");
  if (limit_ && std::chrono::steady_clock::now() - start_ > *limit_)
    fail(Code::Cancelled, "the time limit of {} s has passed", limit_->count());
}

void check_cancelled() {
  if (innermost) innermost->check();
}

}  // namespace keel::core
