// platform/fork.h, stack.h, thread_exit.h and thread_value.h. Windows has no fork.
#include <exception>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "platform/fork.h"
#include "platform/stack.h"
#include "platform/thread_exit.h"
#include "platform/thread_value.h"
#include "platform/windows/win32.h"

namespace keel::core::os {
namespace {

// A thread of Windows has 1 MiB of stack, so nearly every call needs another. A fiber is a stack
// that the same thread switches to, in far less time than another thread takes to start or wake.
class Fiber {
 public:
  Fiber() : handle_(CreateFiberEx(0, kOwnStackBytes, FIBER_FLAG_FLOAT_SWITCH, serve, this)) {
    if (!handle_)
      fail(Code::OutOfMemory, "the caller's stack is small, and no other can be made: {}",
           describe(GetLastError()));
  }
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() { DeleteFiber(handle_); }

  // Returns what `work` has thrown.
  std::exception_ptr call(const std::function<void()>& work) {
    const bool was_fiber = IsThreadAFiber();
    caller_ = was_fiber ? current() : ConvertThreadToFiberEx(nullptr, FIBER_FLAG_FLOAT_SWITCH);
    if (!caller_) throw std::bad_alloc();
    work_ = &work;
    SwitchToFiber(handle_);
    if (!was_fiber) ConvertFiberToThread();
    return std::exchange(failure_, nullptr);
  }

 private:
  // GCC 12 takes the read inside GetCurrentFiber for one beyond an array.
  static void* current() {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
    return GetCurrentFiber();
#pragma GCC diagnostic pop
  }

  static void WINAPI serve(void* argument) {
    for (auto& fiber = *static_cast<Fiber*>(argument);; SwitchToFiber(fiber.caller_)) {
      try {
        (*fiber.work_)();
      } catch (...) {
        fiber.failure_ = std::current_exception();
      }
    }
  }

  void* handle_;
  void* caller_ = nullptr;
  const std::function<void()>* work_ = nullptr;
  std::exception_ptr failure_;
};

// Any thread may use any of them. It is never destroyed, as threads may outlive the destructors.
struct IdleFibers {
  static IdleFibers& get() {
    static auto* const kFibers = new IdleFibers;
    return *kFibers;
  }

  std::unique_ptr<Fiber> take() {
    const std::scoped_lock lock(mutex);
    if (fibers.empty()) {
      fibers.reserve(++made);  // So that giving one back cannot fail.
      return std::make_unique<Fiber>();
    }
    std::unique_ptr<Fiber> fiber = std::move(fibers.back());
    fibers.pop_back();
    return fiber;
  }
  void give_back(std::unique_ptr<Fiber> fiber) {
    const std::scoped_lock lock(mutex);
    fibers.push_back(std::move(fiber));
  }

  std::mutex mutex;
  std::vector<std::unique_ptr<Fiber>> fibers;
  size_t made = 0;
};

// MinGW may free a thread_local object before it calls its destructor, so Windows does that here.
struct ThreadSlot {
  using Value = std::shared_ptr<const void>;

  static void WINAPI destroy(void* value) { delete static_cast<Value*>(value); }
  ~ThreadSlot() { FlsFree(index); }  // Or Windows would call `destroy` in an unloaded library.

  DWORD index = FlsAlloc(destroy);
} thread_slot;

// Windows keeps that slot for each fiber, but this for the thread.
thread_local const void* value_of_thread = nullptr;

}  // namespace

uint32_t fork_generation() { return 0; }
ForkScope::ForkScope(Forks forks) : outer_(forks) {}
ForkScope::~ForkScope() {}  // NOLINT(modernize-use-equals-default): POSIX's is not trivial.

bool has_ample_stack() {
  ULONG_PTR low = 0;
  ULONG_PTR high = 0;
  GetCurrentThreadStackLimits(&low, &high);
  const auto here = reinterpret_cast<uintptr_t>(&low);
  return here >= low + kAmpleStackBytes && here < high;
}

void with_ample_stack(const std::function<void()>& work) {
  if (has_ample_stack()) return work();
  std::unique_ptr<Fiber> fiber = IdleFibers::get().take();
  const std::exception_ptr failure = fiber->call(work);
  IdleFibers::get().give_back(std::move(fiber));
  if (failure) std::rethrow_exception(failure);
}

// Ending a thread unwinds nothing here.
void call_without_thread_exit(void (*function)(void*), void* argument) { function(argument); }

void set_thread_value(std::shared_ptr<const void> value) noexcept {
  auto* held = static_cast<ThreadSlot::Value*>(FlsGetValue(thread_slot.index));
  if (!held && (held = new (std::nothrow) ThreadSlot::Value)) FlsSetValue(thread_slot.index, held);
  value_of_thread = held ? (*held = std::move(value)).get() : nullptr;
}

const void* thread_value() noexcept { return value_of_thread; }

}  // namespace keel::core::os
