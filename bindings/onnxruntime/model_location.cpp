#include "onnxruntime/model_location.h"

#include "base/error.h"
#include "onnxruntime/initializers.h"
#include "platform/os.h"
#include "platform/path.h"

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

std::string OpenedModel::absolute_path() const {
  const std::string& path = location_.path;
  const std::optional<std::string> folder =
      bytes_.empty() ? core::os::real_path(folder_with(path)) : std::nullopt;
  // The file itself may be a link, whose external data is beside it and not beside its target.
  return folder ? core::os::joined_path(*folder, core::os::file_name_of(path)) : "";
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
