// Compiled without exceptions, so that the cleanup handler is reached before any C++ frame is
// unwound: the wheel's own copy of the unwinder aborts if the C library's has begun.
#include "platform/thread_exit.h"

#include <pthread.h>
#include <unistd.h>

namespace keel::core::os {
namespace {

void sleep_for_good(void*) {
  for (;;) pause();
}

}  // namespace

void call_without_thread_exit(void (*function)(void*), void* argument) {
  pthread_cleanup_push(sleep_for_good, nullptr);
  function(argument);
  pthread_cleanup_pop(0);
}

}  // namespace keel::core::os
