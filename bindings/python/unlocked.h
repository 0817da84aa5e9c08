#pragma once

#include <Python.h>

namespace keel::python {

// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  // In a daemon thread, it never returns once Python is exiting.
  ~Unlocked();

 private:
  PyThreadState* state_;
};

}  // namespace keel::python
