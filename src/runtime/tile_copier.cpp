#include "runtime/tile_copier.h"

#include <chrono>
#include <utility>

namespace keel::core {

std::byte* TileCopier::host_address(const Copy& copy) const {
  const std::span ports = copy.array == Copy::Array::Input ? inputs_ : outputs_;
  return (copy.array == Copy::Array::Parking ? parking_ : ports[copy.port].data()) +
         copy.on_host.offset;
}

void TileCopier::load(const Tile& tile, bool overlapped) {
  for (const Copy& copy : tile.loads)
    if (copy.is_overlapped == overlapped) begin(copy, tile, true);
}

void TileCopier::store(const Tile& tile, bool overlapped) {
  for (const Copy& copy : tile.stores)
    if (copy.is_overlapped == overlapped) begin(copy, tile, false);
}

void TileCopier::begin(const Copy& copy, const Tile& tile, bool is_load) {
  const bool parks = copy.array == Copy::Array::Parking;
  if (!parks && (is_load ? inputs_ : outputs_).empty()) return;
  // Parking is timed and the other copies are not, so the two are awaited apart.
  if (parks != is_parking_ && !copy.is_overlapped) parking_milliseconds_ = finish();
  is_parking_ = is_parking_ || parks;
  std::byte* host = host_address(copy);
  std::byte* device = arena_ + tile.plan.buffers[copy.buffer].offset + copy.on_device.offset;
  const int64_t host_pitch = copy.on_host.pitch;
  const int64_t device_pitch = copy.on_device.pitch;
  if (is_load)
    stream_.begin_copy({device, host, copy.bytes, copy.count, device_pitch, host_pitch},
                       Direction::ToDevice);
  else
    stream_.begin_copy({host, device, copy.bytes, copy.count, host_pitch, device_pitch},
                       Direction::ToHost);
}

double TileCopier::finish() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  stream_.end_copies();
  if (std::exchange(is_parking_, false))
    parking_milliseconds_ +=
        std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  return std::exchange(parking_milliseconds_, 0);
}

}  // namespace keel::core
