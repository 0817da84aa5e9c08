#pragma once

#include <Python.h>

#include "keel/keel.hpp"

namespace keel::python {

// Releases the GIL while it lives, for calls into Keel.
class Unlocked {
 public:
  // Those calls obey `cancellation`, or without one Python's exit.
  explicit Unlocked(const Cancellation* cancellation = nullptr);
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

  // Makes Python's exit cancel the calls that daemon threads are in, and wait for them. NVIDIA's
  // libraries crash if their destructors run during a call.
  static void end_all_at_exit();

 private:
  Cancellation::Scope scope_;
  PyThreadState* state_ = nullptr;
};

}  // namespace keel::python
