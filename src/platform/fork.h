// What keeps Keel's objects usable on both sides of a fork. A child has copies of all of them, but
// only the thread that forked: no pool's workers, and nobody to release a lock that was held.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace keel::core::os {

// How many forks lie between this process and the one that loaded Keel.
uint32_t fork_generation();

enum class Forks : bool { Allowed, Forbidden };

// Says, for a scope, whether another thread may fork. While it may not, its fork waits, so the
// child finds no lock held and nothing half changed. Every call into Keel forbids forks, and allows
// them again around work that is long and leaves nothing shared in such a state.
class ForkScope {
 public:
  explicit ForkScope(Forks forks);
  ForkScope(const ForkScope&) = delete;
  ForkScope& operator=(const ForkScope&) = delete;
  ~ForkScope();

 private:
  Forks outer_;
};

// A T of each process's own. The copy of the parent's that a child inherits is never touched, not
// even to destroy it. Any thread may call it.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (is_own(slot_)) delete slot_;
  }

  // The first call in a process makes it from the arguments.
  template <typename... Args>
  T& get(const Args&... arguments) {
    Slot* found = slot_;
    if (is_own(found)) return found->value;
    auto made = std::make_unique<Slot>(arguments...);
    return (slot_.compare_exchange_strong(found, made.get()) ? made.release() : found)->value;
  }

 private:
  struct Slot {
    template <typename... Args>
    explicit Slot(const Args&... arguments) : value(arguments...) {}

    T value;
    uint32_t generation = fork_generation();
  };

  static bool is_own(const Slot* slot) { return slot && slot->generation == fork_generation(); }

  std::atomic<Slot*> slot_ = nullptr;
};

}  // namespace keel::core::os
