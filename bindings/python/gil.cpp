// Compiled without exceptions, so that the cleanup handler is reached before any C++ frame is
// unwound: the wheel's own copy of the unwinder aborts if the C library's has begun.
#include "python/gil.h"

#include <pthread.h>
#include <unistd.h>

namespace keel::python {
namespace {

void wait_for_exit(void*) {
  for (;;) pause();
}

}  // namespace

// Before 3.14, an exiting Python calls pthread_exit in a daemon thread that asks for the GIL. That
// aborts in a destructor, so such a thread waits here, as it does from 3.14 on.
void retake_gil(PyThreadState* state) {
  pthread_cleanup_push(wait_for_exit, nullptr);
  PyEval_RestoreThread(state);
  pthread_cleanup_pop(0);
}

}  // namespace keel::python
