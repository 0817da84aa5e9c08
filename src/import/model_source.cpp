#include "import/model_source.h"

#include <algorithm>
#include <cstring>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/limits.h"
#include "platform/folder.h"
#include "platform/path.h"

namespace keel::core {
namespace {

os::Bytes copy_of_file(const std::string& file, std::string_view content, int64_t most_bytes) {
  require_size(file, std::ssize(content), most_bytes);
  os::Bytes copy = os::allocate_divisible(std::ssize(content));
  std::ranges::copy(content, reinterpret_cast<char*>(copy.data.get()));
  return copy;
}

}  // namespace

void require_size(const std::string& file, int64_t size, int64_t most_bytes) {
  if (size > most_bytes)
    fail(Code::Unsupported, "\"{}\" has {} bytes; the limit is {}", file, size,
         describe_bytes(most_bytes));
}

ModelSource::ModelSource(std::string file, std::optional<std::string> weights)
    : path(std::move(file)), weights_path(std::move(weights)) {
  const size_t stem = path.size() - std::min<size_t>(path.size(), 4);
  if (!weights_path && strcasecmp(path.c_str() + stem, ".cfg") == 0)
    weights_path = path.substr(0, stem) + ".weights";
}

std::shared_ptr<ModelSource> ModelSource::in_memory(std::string_view onnx,
                                                    std::string_view folder) {
  auto source = std::make_shared<ModelSource>(os::joined_path(folder, "(memory)"));
  source->files[source->path] = copy_of_file(source->path, onnx, limits::kGraphFileBytes);
  source->is_sealed = folder.empty();
  return source;
}

void ModelSource::add_side_file(const std::string& location, std::string_view content) {
  const std::string& file = side_paths[location] = format("{}:{}", path, location);
  files[file] = copy_of_file(file, content, limits::kModelBytes);
}

const os::Bytes& ModelSource::graph_file() {
  return read(path, weights_path ? limits::kDarknetConfigBytes : limits::kGraphFileBytes);
}

const os::Bytes& ModelSource::weights_file() { return read(*weights_path, limits::kModelBytes); }

const os::Bytes& ModelSource::side_file(const std::string& location) {
  if (!side_paths.contains(location)) side_paths.emplace(location, find_side_file(location));
  return read(side_paths.at(location), limits::kModelBytes);
}

bool ModelSource::has_side_file(const std::string& location) const {
  return side_paths.contains(location) || (!is_sealed && os::is_file(folder_of(path) + location));
}

const os::Bytes& ModelSource::read(const std::string& file, int64_t most_bytes) {
  if (const auto found = files.find(file); found != files.end()) {
    require_size(file, found->second.size, most_bytes);
    return found->second;
  }
  if (is_sealed) fail(Code::Io, "\"{}\" is not among the model's files", file);
  const int64_t size = os::file_size(file);
  require_size(file, size, most_bytes);
  if ((bytes_read_ += size) > limits::kModelBytes)
    fail(Code::Unsupported, "the model's files have {} bytes or more; the limit is {}", bytes_read_,
         describe_bytes(limits::kModelBytes));
  paths_read.insert(file);
  return files.emplace(file, os::read_file(file, 0, size)).first->second;
}

std::string ModelSource::find_side_file(const std::string& location) const {
  const auto refuse = [&](const char* why) {
    fail(Code::InvalidModel, "the external data file \"{}\" {}", location.c_str(), why);
  };
  constexpr const char* kOutside = "is outside the model's folder";
  if (location.find('\0') != std::string::npos) refuse("has a null character in its name");
  if (os::may_leave_its_folder(location)) refuse(kOutside);
  const std::optional<std::string> real =
      is_sealed ? std::nullopt : os::real_path(folder_of(path) + location);
  if (!real) refuse("is missing");

  // Download caches keep a model and its data as two links into one other folder.
  const auto is_in = [&](const std::string& folder) {
    const std::optional<std::string> root = os::real_path(folder);
    return root && real->starts_with(os::joined_path(*root, ""));
  };
  if (!is_in(folder_of(path)) && !is_in(folder_of(os::real_path(path).value_or(path))))
    refuse(kOutside);
  return *real;
}

int ModelSource::call_depth() const {
  int depth = 0;
  for (const auto& callee : callees) depth = std::max(depth, callee->call_depth() + 1);
  return depth;
}

}  // namespace keel::core
