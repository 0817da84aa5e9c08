#include "backend/cuda/matrix/tuning_results.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace keel::core::cuda {
namespace {

using protozero::pbf_reader;
using protozero::pbf_writer;

// The fields of four protobuf messages. All of them are length-delimited.
enum TuningField : uint8_t { kProvider = 1, kWinner, kForOtherSizes };
enum CubinField : uint8_t { kSymbol = 1, kImage };
enum EntryField : uint8_t { kKey = 1, kValue };
// `kMadeFor` is written last, so that bytes that end early lack it.
enum CacheField : uint8_t { kByProblem = 1, kByLayer, kCubin, kMadeFor };

std::string bytes_of(const Fingerprint& key) {
  static_assert(std::has_unique_object_representations_v<Fingerprint>);
  return {reinterpret_cast<const char*>(&key), sizeof key};
}

std::string made_for(const Card& card, int driver_version) {
  return bytes_of(Fingerprint()
                      .with(card.architecture)
                      .with(card.has_dependent_launch)
                      .with(card.sm_count)
                      .with(card.shared_bytes_per_block)
                      .with(driver_version));
}

std::string serialise(const Cubin& cubin) {
  std::string bytes;
  pbf_writer message(bytes);
  message.add_string(kSymbol, cubin.symbol);
  message.add_bytes(kImage, cubin.image);
  return bytes;
}

template <typename Value>
void add_entries(pbf_writer& cache, CacheField field, const std::map<Fingerprint, Value>& entries) {
  for (const auto& [key, value] : entries) {
    pbf_writer entry(cache, field);
    entry.add_bytes(kKey, bytes_of(key));
    entry.add_message(kValue, serialise(value));
  }
}

// These throw protozero::exception for damaged bytes.
template <typename Visit>
void for_each_field(std::string_view bytes, const Visit& visit) {
  for (pbf_reader message(bytes.data(), bytes.size()); message.next();) {
    if (message.wire_type() != protozero::pbf_wire_type::length_delimited)
      throw protozero::unknown_pbf_wire_type_exception();
    const protozero::pbf_tag_type field = message.tag();
    const protozero::data_view content = message.get_view();
    visit(field, std::string_view(content.data(), content.size()));
  }
}

void read_message(std::string_view bytes, Tuning& tuning) {
  for_each_field(bytes, [&](uint32_t field, std::string_view content) {
    if (field == kProvider) tuning.provider = content;
    if (field == kWinner) tuning.winner = content;
    if (field == kForOtherSizes) tuning.for_other_sizes.emplace_back(content);
  });
}

void read_message(std::string_view bytes, Cubin& cubin) {
  for_each_field(bytes, [&](uint32_t field, std::string_view content) {
    if (field == kSymbol) cubin.symbol = content;
    if (field == kImage) cubin.image = content;
  });
}

template <typename Value>
void read_entry(std::string_view bytes, std::map<Fingerprint, Value>& entries) {
  Fingerprint key;
  for_each_field(bytes, [&](uint32_t field, std::string_view content) {
    if (field == kKey) content.copy(reinterpret_cast<char*>(&key), sizeof key);
    if (field == kValue) read_message(content, entries[key]);
  });
}

}  // namespace

std::string serialise(const Tuning& tuning) {
  std::string bytes;
  pbf_writer message(bytes);
  message.add_string(kProvider, tuning.provider);
  message.add_string(kWinner, tuning.winner);
  for (const std::string& name : tuning.for_other_sizes) message.add_string(kForOtherSizes, name);
  return bytes;
}

std::optional<Tuning> parse_tuning(std::string_view bytes) try {
  Tuning tuning;
  read_message(bytes, tuning);
  return tuning.provider.empty() ? std::nullopt : std::optional(tuning);
} catch (const protozero::exception&) {
  return std::nullopt;
}

std::string serialise(const EngineCache& cache, const Card& card, int driver_version) {
  std::string bytes;
  pbf_writer message(bytes);
  add_entries(message, kByProblem, cache.tunings.by_problem);
  add_entries(message, kByLayer, cache.tunings.by_layer);
  add_entries(message, kCubin, cache.cubins);
  message.add_bytes(kMadeFor, made_for(card, driver_version));
  return bytes;
}

EngineCache parse_engine_cache(std::string_view bytes, const Card& card, int driver_version) try {
  EngineCache cache;
  bool fits = false;
  for_each_field(bytes, [&](uint32_t field, std::string_view content) {
    if (field == kByProblem) read_entry(content, cache.tunings.by_problem);
    if (field == kByLayer) read_entry(content, cache.tunings.by_layer);
    if (field == kCubin) read_entry(content, cache.cubins);
    if (field == kMadeFor) fits = content == made_for(card, driver_version);
  });
  return fits ? cache : EngineCache();
} catch (const protozero::exception&) {
  return {};
}

}  // namespace keel::core::cuda
