#pragma once

#include <Python.h>

namespace keel::python {

// In a daemon thread, this never returns once Python is exiting.
void retake_gil(PyThreadState* state);

}  // namespace keel::python
