#include "base/cancellation.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace keel::core {
namespace {

thread_local const Cancellation* obeyed = nullptr;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Cancellation::Cancellation(double seconds)
    : has_limit_(std::isfinite(seconds)), seconds_(seconds), start_(now()) {}

void Cancellation::check() const {
  if (requested_.load(std::memory_order_relaxed)) fail(Code::Cancelled, "the call was cancelled");
  if (has_limit_ && now() - start_ >= seconds_)
    fail(Code::Cancelled, "the time limit of {} s has passed", seconds_);
}

CancellationScope::CancellationScope(const Cancellation* cancellation)
    : outer_(std::exchange(obeyed, cancellation)) {}

CancellationScope::~CancellationScope() { obeyed = outer_; }

const Cancellation* CancellationScope::current() { return obeyed; }

void check_cancelled() {
  if (obeyed) obeyed->check();
}

}  // namespace keel::core
