// A limit on one device's memory, which the runs of one engine or of several share. Any thread may
// call it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "platform/fork.h"

namespace keel::core {

class Budget {
  struct Gate;

 public:
  // What can be given back without harm to any run.
  enum class Reclaim : uint8_t { IdleArenas, AllThatCanBeRemade };

  class Member {
   public:
    virtual void reclaim(Reclaim what) = 0;

   protected:
    ~Member() = default;
  };

  // Every run holds one. An exclusive turn waits for the other runs to end and blocks new ones, so
  // a shortage during it is final. Waiting can be cancelled.
  class Turn {
   public:
    Turn(Budget& budget, bool is_exclusive);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    bool try_to_enter();

    Gate& gate_;
    bool is_exclusive_;
  };

  // With no limit, the device's free memory is the limit.
  explicit Budget(std::optional<int64_t> limit = std::nullopt) : limit_(limit) {}

  std::optional<int64_t> limit() const { return limit_; }
  int64_t held_bytes() const { return held_bytes_; }
  // Says whether there was room.
  bool charge(int64_t bytes);
  void refund(int64_t bytes) { held_bytes_ -= bytes; }

  // Throws `invalid_input` if earlier members were on another device.
  void join(Member& member, const std::string& device);
  void leave(Member& member) noexcept;
  void reclaim(Reclaim what);

 private:
  struct Gate {
    std::mutex mutex;
    std::condition_variable changed;
    int running = 0;
    int waiting_for_exclusive = 0;
    bool is_exclusive = false;
  };

  std::optional<int64_t> limit_;
  std::atomic<int64_t> held_bytes_ = 0;
  os::PerProcess<Gate> gate_;  // A forked child does not wait for its parent's runs.
  os::PerProcess<std::mutex> members_mutex_;
  std::vector<Member*> members_;
  std::string device_;
};

}  // namespace keel::core
