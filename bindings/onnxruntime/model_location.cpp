#include "onnxruntime/model_location.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.h"
#include "onnxruntime/initializers.h"
#include "platform/os.h"
#include "platform/path.h"
#include "platform/stream.h"

namespace keel::ort {
namespace {

std::string folder_with(const std::string& file) {
  return core::os::joined_path(core::os::folder_of(file), ".");
}

}  // namespace

OpenedModel::OpenedModel(const ModelLocation& location, const std::string& folder)
    : location_(location), bytes_(location.bytes), model_(open(folder)) {}

Model OpenedModel::open(const std::string& folder) {
  const auto& [files, initializers] = location_.weights;
  const std::string& path = location_.path;
  if (!path.empty() && files.empty() && initializers.empty()) return Model(path);
  try {
    if (!path.empty()) bytes_ = edited_ = core::os::read_file(path).text();
  } catch (const core::Error& error) {
    throw Error(KEEL_IO, error.what());
  }
  if (!initializers.empty()) bytes_ = edited_ = with_initializers(bytes_, initializers);
  return Model::parse_with_data(bytes_, path.empty() ? folder : folder_with(path),
                                {files.begin(), files.end()});
}

uint64_t OpenedModel::hash(std::vector<std::string> files, std::string_view salt) const {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  const auto add = [&](std::string_view bytes) {
    XXH3_64bits_update(&state, bytes.data(), bytes.size());
  };
  add(salt);
  add(bytes_);
  for (const auto& [location, content] : location_.weights.files) {
    add(location);
    add(content);
  }
  if (files.empty() && bytes_.empty()) files = {model_.path()};
  for (const std::string& path : files) {
    constexpr size_t kChunkBytes = 16 << 20;
    try {
      const auto size = static_cast<size_t>(core::os::file_size(path));
      for (size_t done = 0; done < size; done += kChunkBytes)
        add(core::os::read_part(path, done, std::min(kChunkBytes, size - done)));
    } catch (const core::Error&) {
      throw Error(KEEL_IO, "cannot read " + path + " again, to name its cached engine");
    }
  }
  return XXH3_64bits_digest(&state);
}

bool OpenedModel::copy_to(const std::string& path, const std::vector<std::string>& files) const {
  const std::string own = model_.path();
  const bool is_saved_engine = files.empty() && bytes_.empty();
  if (is_saved_engine || path.ends_with(".ort") || !location_.weights.files.empty()) return false;
  const bool has_external_data = files.size() > (bytes_.empty() ? 1 : 0);
  if (has_external_data &&
      core::os::real_path(folder_with(path)) != core::os::real_path(folder_with(own)))
    return false;
  try {
    core::os::write_file(path, {bytes_.empty() ? core::os::read_file(own).text() : bytes_});
  } catch (const core::Error& error) {
    throw Error(KEEL_IO, error.what());
  }
  return true;
}

}  // namespace keel::ort
