#include "platform/fork.h"

#include <pthread.h>

#include <ctime>

namespace keel::core::os {
namespace {

// A library may fork on a thread that one of Keel's calls is waiting for, so the wait must end.
constexpr time_t kLongestWaitSeconds = 30;

// Scopes that forbid forks read it, and a fork writes. It prefers the writer, or threads that
// always overlap would keep a fork waiting for good.
const pthread_rwlock_t kUnlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

uint32_t generation = 0;
thread_local Forks current = Forks::Allowed;
thread_local bool has_write_lock = false;

// Returns what held before.
Forks change_to(Forks forks) {
  const Forks before = current;
  if (forks != before)
    (forks == Forks::Forbidden ? pthread_rwlock_rdlock : pthread_rwlock_unlock)(&lock);
  current = forks;
  return before;
}

// A fork from within a call is a library's own, to start a program.
void before_fork() {
  const timespec deadline{std::time(nullptr) + kLongestWaitSeconds, 0};
  has_write_lock = current == Forks::Allowed && pthread_rwlock_timedwrlock(&lock, &deadline) == 0;
}

void in_parent() {
  if (has_write_lock) pthread_rwlock_unlock(&lock);
}

void in_child() {
  ++generation;
  lock = kUnlocked;
  current = Forks::Allowed;
}

[[maybe_unused]] const int kRegistered = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

uint32_t fork_generation() { return generation; }

ForkScope::ForkScope(Forks forks) : outer_(change_to(forks)) {}

ForkScope::~ForkScope() { change_to(outer_); }

}  // namespace keel::core::os
