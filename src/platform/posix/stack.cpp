#include "platform/stack.h"

#include <pthread.h>

#include <cstdint>
#include <exception>
#include <system_error>

#include "base/cancellation.h"
#include "base/error.h"

namespace keel::core::os {
namespace {

struct Bounds {
  uintptr_t low = 0;
  uintptr_t high = 0;
};

// Empty if the system does not say.
Bounds stack_of_this_thread() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* low = nullptr;
  size_t bytes = 0;
  pthread_attr_getstack(&attributes, &low, &bytes);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<uintptr_t>(low), reinterpret_cast<uintptr_t>(low) + bytes};
}

struct Call {
  const std::function<void()>& work;
  const Cancellation* cancellation;
  std::exception_ptr failure;
};

void* make_call(void* argument) {
  Call& call = *static_cast<Call*>(argument);
  const CancellationScope scope(call.cancellation);
  try {
    call.work();
  } catch (...) {
    call.failure = std::current_exception();
  }
  return nullptr;
}

}  // namespace

// A coroutine's stack is outside its thread's, and of no known size.
bool has_ample_stack() {
  thread_local const Bounds stack = stack_of_this_thread();
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  return here >= stack.low + kAmpleStackBytes && here < stack.high;
}

void with_ample_stack(const std::function<void()>& work) {
  if (has_ample_stack()) return work();
  Call call{work, CancellationScope::current(), nullptr};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kOwnStackBytes);
  pthread_t thread{};
  const int refusal = pthread_create(&thread, &attributes, make_call, &call);
  pthread_attr_destroy(&attributes);
  if (refusal != 0)
    fail(Code::OutOfMemory, "the caller's stack is small, and no thread can be started: {}",
         std::generic_category().message(refusal));
  pthread_join(thread, nullptr);
  if (call.failure) std::rethrow_exception(call.failure);
}

}  // namespace keel::core::os
