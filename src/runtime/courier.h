// Makes the copies of a session's plans, and has the host memory in which they park tensors.
#pragma once

#include <span>

#include "plan/run_plan.h"

namespace keel::core {

class Courier {
 public:
  // The tensors that a run copies from or to. With none, those copies are left out.
  using Tensors = std::span<const Tensor>;

  Courier(Backend& backend, Stream& stream) : backend_(backend), stream_(stream) {}

  Stream& stream() const { return stream_; }
  // What was parked may be lost.
  void reserve_parking(int64_t bytes);

  // Begins those of a tile's loads or stores that are overlapped, or the others.
  void load(const Tile& tile, bool overlapped, std::byte* arena, Tensors inputs);
  void store(const Tile& tile, bool overlapped, std::byte* arena, Tensors outputs);
  // Waits for all that have begun. Returns the milliseconds that parking has held the run up since
  // the last call.
  double finish();
  // After a failure: no copy may go on once the caller has its memory back.
  void abandon() noexcept;

 private:
  void begin(const Copy& copy, std::byte* buffer, Tensors ports, bool is_load);

  Backend& backend_;
  Stream& stream_;
  std::shared_ptr<std::byte> parking_;
  int64_t parking_bytes_ = 0;
  bool is_parking_ = false;  // Among the copies that have begun.
  double parking_milliseconds_ = 0;
};

}  // namespace keel::core
