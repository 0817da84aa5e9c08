#include "backend/cuda/matrix/tuning_results.h"

namespace keel::core::cuda {
namespace {

// An engine's cache starts with this. Raise kLayout whenever the bytes that follow change in form.
Fingerprint header_for(const Card& card, int driver_version) {
  constexpr uint64_t kLayout = 2;
  return Fingerprint{kLayout, 0}
      .with(card.architecture)
      .with(card.has_dependent_launch)
      .with(card.sm_count)
      .with(card.shared_bytes_per_block)
      .with(driver_version);
}

struct Encoder {
  template <typename T>
  void put(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }
  void put(const Cubin& cubin) {
    put(cubin.symbol);
    put(cubin.image);
  }
  void put(const Tuning& tuning) {
    put(tuning.provider);
    put(tuning.winner);
    put(tuning.for_other_sizes.size());
    for (const std::string& name : tuning.for_other_sizes) put(name);
  }
  template <typename T>
  void put(const std::map<Fingerprint, T>& entries) {
    put(entries.size());
    for (const auto& [key, value] : entries) {
      put(key);
      put(value);
    }
  }

  std::string bytes;
};

// Each `take` returns false if the bytes end too soon.
struct Decoder {
  template <typename T>
  bool take(T& value) {
    if (bytes.size() < sizeof value) return false;
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
    return true;
  }
  bool take(std::string& text) {
    size_t size = 0;
    if (!take(size) || bytes.size() < size) return false;
    text = bytes.substr(0, size);
    bytes.remove_prefix(size);
    return true;
  }
  bool take(Cubin& cubin) { return take(cubin.symbol) && take(cubin.image); }
  bool take(Tuning& tuning) {
    size_t count = 0;
    if (!take(tuning.provider) || !take(tuning.winner) || !take(count)) return false;
    for (; count > 0; --count)
      if (!take(tuning.for_other_sizes.emplace_back())) return false;
    return true;
  }
  template <typename T>
  bool take(std::map<Fingerprint, T>& entries) {
    size_t count = 0;
    if (!take(count)) return false;
    for (Fingerprint key; count > 0; --count)
      if (!take(key) || !take(entries[key])) return false;
    return true;
  }

  std::string_view bytes;
};

}  // namespace

std::string serialise(const Tuning& tuning) {
  Encoder out;
  out.put(tuning);
  return std::move(out.bytes);
}

std::optional<Tuning> parse_tuning(std::string_view bytes) {
  Tuning tuning;
  return Decoder{bytes}.take(tuning) ? std::optional(tuning) : std::nullopt;
}

std::string serialise(const EngineCache& cache, const Card& card, int driver_version) {
  Encoder out;
  out.put(header_for(card, driver_version));
  out.put(cache.tunings.by_problem);
  out.put(cache.tunings.by_layer);
  out.put(cache.cubins);
  return std::move(out.bytes);
}

EngineCache parse_engine_cache(std::string_view bytes, const Card& card, int driver_version) {
  Decoder in{bytes};
  Fingerprint header;
  EngineCache cache;
  const bool is_whole = in.take(header) && header == header_for(card, driver_version) &&
                        in.take(cache.tunings.by_problem) && in.take(cache.tunings.by_layer) &&
                        in.take(cache.cubins);
  return is_whole ? cache : EngineCache();
}

}  // namespace keel::core::cuda
