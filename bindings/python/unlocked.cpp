#include "python/unlocked.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "platform/fork.h"
#include "platform/thread_exit.h"

namespace keel::python {
namespace {

using namespace std::chrono_literals;

// A call that obeys its caller's own cancellation may never end.
constexpr auto kLongestWait = 10s;

const Cancellation* exiting = nullptr;  // Never freed, as threads may outlive the destructors.

// How many threads have released the GIL. A forked child has none of its parent's.
std::atomic<int>& calls() {
  static auto* const kCalls = new core::os::PerProcess<std::atomic<int>>;
  return kCalls->get();
}

// Before 3.14, an exiting Python calls pthread_exit in a daemon thread that asks for the GIL. That
// aborts in a destructor, so such a thread waits here, as it does from 3.14 on.
void retake_gil(PyThreadState* state) {
  core::os::call_without_thread_exit(
      [](void* saved) { PyEval_RestoreThread(static_cast<PyThreadState*>(saved)); }, state);
}

void end_all() {
  exiting->request();
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (calls() > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(1ms);
}

}  // namespace

Unlocked::Unlocked(const Cancellation* cancellation)
    : scope_(cancellation ? *cancellation : *exiting) {
  ++calls();
  state_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() {
  --calls();
  retake_gil(state_);
}

void Unlocked::end_all_at_exit() {
  exiting = new Cancellation;
  Py_AtExit(end_all);
}

}  // namespace keel::python
