#include "import/engine_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cstring>
#include <deque>
#include <set>

#include "base/error.h"
#include "base/limits.h"

namespace keel::core {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89KEEL\r\n\x1a";
constexpr uint64_t kVersion = 1;
constexpr size_t kMostSections = 1 << 16;

// The sections that hold the model.
constexpr std::string_view kGraph = "model/graph";
constexpr std::string_view kWeights = "model/weights";
constexpr std::string_view kSideFile = "model/data/";

uint64_t checksum(const std::vector<std::string_view>& parts) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (const std::string_view part : parts) XXH3_64bits_update(&state, part.data(), part.size());
  return XXH3_64bits_digest(&state);
}

class Reader {
 public:
  Reader(std::string_view bytes, const std::string& path) : rest_(bytes), path_(path) {}

  size_t left() const { return rest_.size(); }
  void require(bool holds, const char* otherwise) const {
    if (!holds) fail(Code::InvalidModel, "\"{}\" is a damaged engine: {}", path_, otherwise);
  }
  std::string_view bytes(uint64_t size) {
    require(size <= left(), "it ends too soon");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }
  uint64_t number() {
    uint64_t value = 0;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
  const std::string& path_;
};

// Checks what every version has, and returns a reader of the sections.
Reader check_frame(std::string_view file, const std::string& path) {
  Reader frame(file, path);
  frame.require(frame.bytes(kMagic.size()) == kMagic, "it does not start as one does");
  const uint64_t version = frame.number();
  const std::string_view sections = frame.bytes(frame.left() - sizeof(uint64_t));
  const std::string_view covered = file.substr(0, file.size() - frame.left());
  frame.require(frame.number() == checksum({covered}), "its checksum is wrong");
  if (version != kVersion)
    fail(Code::Unsupported, "\"{}\" is an engine of format version {}, and this Keel reads {}",
         path, version, kVersion);
  return {sections, path};
}

}  // namespace

EngineFile open_model(const std::string& path) {
  const int64_t size = os::file_size(path);
  const bool is_engine =
      path.ends_with(".keel") ||
      (size >= std::ssize(kMagic) && os::read_file(path, 0, std::ssize(kMagic)).text() == kMagic);
  if (!is_engine) return {std::make_shared<ModelSource>(path)};
  require_size(path, size, limits::kModelBytes);
  return parse_engine(os::read_file(path, 0, size), path);
}

EngineFile parse_engine(const os::Bytes& file, const std::string& path) {
  EngineFile engine{std::make_shared<ModelSource>(path)};
  ModelSource& source = *engine.source;
  source.is_sealed = true;
  source.weights_path.reset();
  std::set<std::string_view> names;
  Reader reader = check_frame(file.text(), path);
  while (reader.left() > 0) {
    const std::string_view name = reader.bytes(reader.number());
    const std::string_view content = reader.bytes(reader.number());
    reader.require(names.insert(name).second, "two sections have one name");
    reader.require(names.size() <= kMostSections, "it has too many sections");
    const auto add_file = [&](std::string key) {
      source.files[key] = {file.share(content), std::ssize(content)};
      return key;
    };
    if (name == kGraph)
      add_file(path);
    else if (name == kWeights)
      source.weights_path = add_file(format("{}:{}", path, name));
    else if (name.starts_with(kSideFile))
      source.side_paths.emplace(name.substr(kSideFile.size()),
                                add_file(format("{}:{}", path, name)));
    else
      engine.sections.emplace(name, content);
  }
  reader.require(names.contains(kGraph), "it has no model");
  return engine;
}

void write_engine(const EngineFile& engine, const std::string& path) {
  const ModelSource& source = *engine.source;
  std::map<std::string, std::string_view> sections(engine.sections.begin(), engine.sections.end());
  sections.emplace(kGraph, source.files.at(source.path).text());
  if (source.weights_path) sections.emplace(kWeights, source.files.at(*source.weights_path).text());
  for (const auto& [location, file] : source.side_paths)
    sections.emplace(std::string(kSideFile) + location, source.files.at(file).text());
  if (sections.size() > kMostSections)
    fail(Code::Unsupported, "the engine needs {} sections; the limit is {}", sections.size(),
         kMostSections);

  std::deque<uint64_t> numbers;
  const auto number = [&](uint64_t value) {
    return std::string_view(reinterpret_cast<char*>(&numbers.emplace_back(value)), sizeof value);
  };
  std::vector<std::string_view> parts{kMagic, number(kVersion)};
  for (const auto& [name, content] : sections)
    parts.insert(parts.end(), {number(name.size()), name, number(content.size()), content});
  parts.push_back(number(checksum(parts)));
  os::write_file(path, parts, /*is_durable=*/true);
}

}  // namespace keel::core
