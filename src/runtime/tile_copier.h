// Makes the copies of a tiled run, on the stream's queues for copies.
#pragma once

#include <span>

#include "plan/run_plan.h"

namespace keel::core {

class TileCopier {
 public:
  // With no inputs, or no outputs, their copies are left out.
  TileCopier(Stream& stream, std::byte* arena, std::byte* parking, std::span<const Tensor> inputs,
             std::span<const Tensor> outputs)
      : stream_(stream), arena_(arena), parking_(parking), inputs_(inputs), outputs_(outputs) {}

  std::byte* host_address(const Copy& copy) const;
  // Begins those of a tile's loads or stores that overlap a neighbour's kernels, or the others.
  void load(const Tile& tile, bool overlapped);
  void store(const Tile& tile, bool overlapped);
  // Waits for all that have begun. Returns the milliseconds that parking has held the run up since
  // the last call.
  double finish();

 private:
  void begin(const Copy& copy, const Tile& tile, bool is_load);

  Stream& stream_;
  std::byte* arena_;
  std::byte* parking_;
  std::span<const Tensor> inputs_;
  std::span<const Tensor> outputs_;
  bool is_parking_ = false;  // Among the copies that have begun.
  double parking_milliseconds_ = 0;
};

}  // namespace keel::core
