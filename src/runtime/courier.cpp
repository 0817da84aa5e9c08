#include "runtime/courier.h"

#include <chrono>
#include <utility>

namespace keel::core {

void Courier::reserve_parking(int64_t bytes) {
  if (bytes <= parking_bytes_) return;
  parking_bytes_ = 0;
  parking_.reset();
  parking_ = backend_.allocate_pinned(bytes);
  parking_bytes_ = bytes;
}

void Courier::load(const Tile& tile, bool overlapped, std::byte* arena, Tensors inputs) {
  for (const Copy& copy : tile.loads)
    if (copy.is_overlapped == overlapped)
      begin(copy, arena + tile.plan.buffers[copy.buffer].offset, inputs, true);
}

void Courier::store(const Tile& tile, bool overlapped, std::byte* arena, Tensors outputs) {
  for (const Copy& copy : tile.stores)
    if (copy.is_overlapped == overlapped)
      begin(copy, arena + tile.plan.buffers[copy.buffer].offset, outputs, false);
}

void Courier::begin(const Copy& copy, std::byte* buffer, Tensors ports, bool is_load) {
  const bool parks = copy.array == Copy::Array::Parking;
  if (!parks && ports.empty()) return;
  // Parking is timed and the other copies are not, so the two are awaited apart.
  if (parks != is_parking_ && !copy.is_overlapped) parking_milliseconds_ = finish();
  is_parking_ = is_parking_ || parks;
  std::byte* host = (parks ? parking_.get() : ports[copy.port].data()) + copy.on_host.offset;
  std::byte* device = buffer + copy.on_device.offset;
  const int64_t host_pitch = copy.on_host.pitch;
  const int64_t device_pitch = copy.on_device.pitch;
  stream_.begin_copy(
      is_load ? Transfer{device, host, copy.bytes, copy.count, device_pitch, host_pitch}
              : Transfer{host, device, copy.bytes, copy.count, host_pitch, device_pitch});
}

double Courier::finish() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  stream_.end_copies();
  if (std::exchange(is_parking_, false))
    parking_milliseconds_ +=
        std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  return std::exchange(parking_milliseconds_, 0);
}

void Courier::abandon() noexcept {
  try {
    finish();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report.
  }
}

}  // namespace keel::core
