#include "import/engine_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cstring>
#include <deque>
#include <functional>

#include "base/error.h"
#include "base/limits.h"

namespace keel::core {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89KEEL\r\n\x1a";
constexpr uint64_t kVersion = 1;
constexpr size_t kMostSections = 1 << 16;

// The sections that hold the model.
constexpr const char* kGraph = "model/graph";
constexpr const char* kWeights = "model/weights";
constexpr const char* kSideFile = "model/data/";
constexpr const char* kAttachment = "model/attachment/";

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

using Contents = std::map<std::string, std::string_view>;

std::string callee_prefix(size_t callee) { return format("callee/{}/", callee); }

// With its callees, unless it is as deep as they may be. Null if no model has that prefix.
std::shared_ptr<ModelSource> take_model(Contents& sections, const std::string& prefix,
                                        const os::Bytes& file, const std::string& path,
                                        int depth = 0) {
  auto source = std::make_shared<ModelSource>(path);
  source->is_sealed = true;
  source->weights_path.reset();
  const auto take = [&](const std::string& name, std::string key) {
    const std::string_view content = sections.extract(name).mapped();
    source->files[key] = {file.share(content), std::ssize(content)};
    return key;
  };
  if (!sections.contains(prefix + kGraph)) return nullptr;
  take(prefix + kGraph, path);
  if (const std::string name = prefix + kWeights; sections.contains(name))
    source->weights_path = take(name, format("{}:{}", path, name));
  const auto names_under = [&](const std::string& folder) {
    std::vector<std::string> names;
    for (auto next = sections.lower_bound(folder);
         next != sections.end() && next->first.starts_with(folder); ++next)
      names.push_back(next->first.substr(folder.size()));
    return names;
  };
  const std::string side = prefix + kSideFile;
  for (const std::string& location : names_under(side))
    source->side_paths[location] = take(side + location, format("{}:{}{}", path, side, location));
  const std::string attached = prefix + kAttachment;
  for (const std::string& name : names_under(attached))
    source->attachments.add(name, std::string(sections.extract(attached + name).mapped()));
  while (depth < limits::kCallDepth) {
    auto callee =
        take_model(sections, prefix + callee_prefix(source->callees.size()), file, path, depth + 1);
    if (!callee) break;
    source->callees.push_back(std::move(callee));
  }
  return source;
}

void add_model(Contents& sections, const std::string& prefix, const ModelSource& source) {
  sections.emplace(prefix + kGraph, source.files.at(source.path).text());
  if (source.weights_path)
    sections.emplace(prefix + kWeights, source.files.at(*source.weights_path).text());
  for (const auto& [location, file] : source.side_paths)
    sections.emplace(format("{}{}{}", prefix, kSideFile, location), source.files.at(file).text());
  for (const auto& [name, content] : source.attachments.all())
    sections.emplace(format("{}{}{}", prefix, kAttachment, name), content);
  for (size_t i = 0; i < source.callees.size(); ++i)
    add_model(sections, prefix + callee_prefix(i), *source.callees[i]);
}

bool is_engine(const std::string& path) {
  return path.ends_with(".keel") || (os::file_size(path) >= std::ssize(kMagic) &&
                                     os::read_file(path, 0, std::ssize(kMagic)).text() == kMagic);
}

}  // namespace

EngineFile open_model(const std::string& given, const std::optional<std::string>& weights) {
  const std::string path = find_model_file(given);
  EngineFile opened;
  if (!weights && is_engine(path)) {
    require_size(path, os::file_size(path), limits::kModelBytes);
    opened = parse_engine(os::read_file(path), path);
  } else {
    opened.source = std::make_shared<ModelSource>(path, weights);
  }
  opened.source->attachments.read_beside(path);
  return opened;
}

EngineFile parse_engine(const os::Bytes& file, const std::string& path) {
  Contents sections;
  Reader reader = check_frame(file.text(), path);
  while (reader.left() > 0) {
    const std::string_view name = reader.bytes(reader.number());
    const std::string_view content = reader.bytes(reader.number());
    reader.require(sections.emplace(name, content).second, "two sections have one name");
    reader.require(sections.size() <= kMostSections, "it has too many sections");
  }
  EngineFile engine{take_model(sections, "", file, path)};
  reader.require(engine.source != nullptr, "it has no model");
  engine.sections = {sections.begin(), sections.end()};
  return engine;
}

void write_engine(const EngineFile& engine, const std::string& path) {
  Contents sections(engine.sections.begin(), engine.sections.end());
  add_model(sections, "", *engine.source);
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

uint64_t hash_of(const EngineFile& engine) {
  uint64_t hash = 0;
  const auto add = [&](std::string_view name, std::string_view content) {
    for (const std::string_view part : {name, content})
      hash = XXH3_64bits_withSeed(part.data(), part.size(), hash);
  };
  const std::function<void(const ModelSource&)> add_files = [&](const ModelSource& source) {
    add("graph", source.files.at(source.path).text());
    if (source.weights_path) add("weights", source.files.at(*source.weights_path).text());
    for (const auto& [location, path] : source.side_paths)
      add(location, source.files.at(path).text());
    for (const auto& callee : source.callees) add_files(*callee);
  };
  for (const auto& [name, content] : engine.sections) add(name, content);
  add_files(*engine.source);
  return hash;
}

}  // namespace keel::core
