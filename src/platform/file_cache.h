// Values on disk that are slow to make, and that processes share. A cache that is damaged, full,
// read-only or in use by others costs time and nothing else, so no call reports a failure.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace keel::core {

// Each value is a file that is named by a hash of its key, and starts with a checksum. Any thread
// may call it.
class FileCache {
 public:
  static constexpr int64_t kUsualCapacity = int64_t{1} << 30;

  // KEEL_CACHE_DIR, or else `keel` in the user's cache folder. Empty if it is `off`.
  static std::string usual_folder();

  // With no folder it keeps nothing. Beyond `capacity` bytes the least recently used values go.
  explicit FileCache(std::string folder = usual_folder(), int64_t capacity = kUsualCapacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  // Values can be machine code, so it reads only files that no other user could have written.
  std::optional<std::string> read(std::string_view key) const;
  void write(std::string_view key, std::string_view value);

 private:
  void evict() const;

  std::string folder_;
  int64_t capacity_;
  std::atomic<int64_t> bytes_until_eviction_ = 0;
};

}  // namespace keel::core
