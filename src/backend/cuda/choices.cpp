#include "backend/cuda/choices.h"

namespace keel::core::cuda {
namespace {

// It starts the bytes, and changes with their layout.
Fingerprint label_for(const Device& device) {
  constexpr uint64_t kLayout = 1;
  return Fingerprint{kLayout, 0}
      .with(device.architecture)
      .with(device.processors)
      .with(device.driver_version);
}

template <typename T>
void put(std::string& bytes, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put(std::string& bytes, const std::string& text) {
  put(bytes, text.size());
  bytes += text;
}

template <typename T>
void put(std::string& bytes, const std::map<Fingerprint, T>& entries) {
  put(bytes, entries.size());
  for (const auto& [key, value] : entries) {
    put(bytes, key);
    put(bytes, value);
  }
}

// Each says whether the bytes had that much.
template <typename T>
bool take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return true;
}

bool take(std::string_view& bytes, std::string& text) {
  size_t size = 0;
  if (!take(bytes, size) || bytes.size() < size) return false;
  text = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return true;
}

template <typename T>
bool take(std::string_view& bytes, std::map<Fingerprint, T>& entries) {
  size_t count = 0;
  if (!take(bytes, count)) return false;
  for (Fingerprint key; count > 0; --count)
    if (!take(bytes, key) || !take(bytes, entries[key])) return false;
  return true;
}

}  // namespace

std::string save(const Cache& cache, const Device& device) {
  std::string bytes;
  put(bytes, label_for(device));
  put(bytes, cache.choices.by_problem);
  put(bytes, cache.choices.by_layer);
  put(bytes, cache.cubins);
  return bytes;
}

Cache restore(std::string_view bytes, const Device& device) {
  Fingerprint label;
  Cache cache;
  const bool is_whole = take(bytes, label) && label == label_for(device) &&
                        take(bytes, cache.choices.by_problem) &&
                        take(bytes, cache.choices.by_layer) && take(bytes, cache.cubins);
  return is_whole ? cache : Cache();
}

}  // namespace keel::core::cuda
