#include "import/model_folder.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/byte_size.h"
#include "base/limits.h"
#include "platform/folder.h"
#include "platform/os.h"
#include "platform/path.h"

namespace keel::core {
namespace {

bool has_model_suffix(const std::string& name) {
  const size_t dot = name.rfind('.');
  if (dot == std::string::npos || name.starts_with('.')) return false;
  std::string suffix = name.substr(dot);
  for (char& letter : suffix)
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return suffix == ".onnx" || suffix == ".cfg" || suffix == ".keel";
}

// Programs keep their own settings, and their secrets, under the name config.json too. Those must
// not end up in a saved engine.
bool describes_a_model(std::string_view config) {
  constexpr std::array kKeys{"\"model_type\"",     "\"architecture",  "\"id2label\"",
                             "\"pretrained_cfg\"", "\"label_names\"", "\"problem_type\""};
  return std::ranges::any_of(kKeys,
                             [&](const char* key) { return config.find(key) != config.npos; });
}

}  // namespace

std::string folder_of(const std::string& path) {
  const std::string folder = os::folder_of(path);
  return folder.empty() ? "./" : folder;
}

std::string find_model_file(const std::string& path) {
  if (!os::is_folder(path)) return path;
  const std::string folder = os::joined_path(path, "");
  for (const char* name : {"model.onnx", "onnx/model.onnx", "model.cfg", "model.keel"})
    if (os::is_file(folder + name)) return folder + name;
  std::vector<std::string> names;
  for (const os::FolderEntry& entry : os::list_folder(path))
    if (!entry.is_folder() && has_model_suffix(entry.name) && entry.name != kOperatorsFile)
      names.push_back(entry.name);
  if (names.size() == 1) return folder + names.front();
  if (!names.empty())
    fail(Code::InvalidInput, "\"{}\" has {} models; name one of them", path, names.size());
  fail(Code::InvalidModel,
       "\"{}\" has no .onnx file; `optimum-cli export onnx` writes one from Hugging Face weights",
       path);
}

void Attachments::read_beside(const std::string& model_file) {
  const std::string folder = folder_of(model_file);
  if (files_.empty())
    for (const char* name :
         {"preprocessor_config.json", "processor_config.json", "config.json", "labels.txt"})
      read(name, folder, name);
  const std::string file = os::file_name_of(model_file);
  read("model.names", folder, file.substr(0, file.rfind('.')) + ".names");
}

void Attachments::read(const std::string& name, const std::string& folder,
                       const std::string& file) {
  std::string path = folder + file;
  // Hugging Face keeps its ONNX exports one folder below the configuration.
  if (!os::is_file(path) && os::real_path(folder).value_or("").ends_with("/onnx"))
    path = folder + "../" + file;
  if (!os::is_file(path)) return;
  try {
    if (const int64_t size = os::file_size(path); size > limits::kAttachmentBytes)
      fail(Code::Io, "cannot read \"{}\": it has {} bytes, and the limit is {}", path, size,
           describe_bytes(limits::kAttachmentBytes));
    const os::Bytes content = os::read_file(path);
    if (name != "config.json" || describes_a_model(content.text()))
      add(name, std::string(content.text()));
  } catch (const Error& error) {
    if (error.code() != Code::Io) throw;
    files_.insert_or_assign(name, error);
  }
}

const std::string* Attachments::find(const std::string& name) const {
  const auto found = files_.find(name);
  if (found == files_.end()) return nullptr;
  if (const Error* error = std::get_if<Error>(&found->second)) throw Error(*error);
  return &std::get<std::string>(found->second);
}

std::map<std::string, std::string_view> Attachments::all() const {
  std::map<std::string, std::string_view> contents;
  for (const auto& [name, content] : files_) contents[name] = *find(name);
  return contents;
}

}  // namespace keel::core
