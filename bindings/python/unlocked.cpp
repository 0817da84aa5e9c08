#include "python/unlocked.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "python/gil.h"

namespace keel::python {
namespace {

using namespace std::chrono_literals;

// A call that obeys its caller's own cancellation may never end.
constexpr auto kLongestWait = 10s;

const Cancellation* exiting = nullptr;  // Never freed, as threads may outlive the destructors.
std::atomic<int> calls = 0;

void end_all() {
  exiting->request();
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (calls > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

}  // namespace

Unlocked::Unlocked(const Cancellation* cancellation)
    : scope_(cancellation ? *cancellation : *exiting) {
  ++calls;
  state_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() {
  --calls;
  retake_gil(state_);
}

void Unlocked::end_all_at_exit() {
  exiting = new Cancellation;
  Py_AtExit(end_all);
  pthread_atfork(nullptr, nullptr, [] { calls = 0; });
}

}  // namespace keel::python
