// A model's folder: which file in it is the model, and the files that say how to use it.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>

#include "base/error.h"

namespace keel::core {

// The file beside a model whose ONNX functions define the operators that Keel lacks.
constexpr const char* kOperatorsFile = "operators.onnx";

// With its closing slash.
std::string folder_of(const std::string& path);

// `path` itself, unless it is a folder. Throws if a folder has no model, or several.
std::string find_model_file(const std::string& path);

// A model's labels and preprocessing, by the names that keel_model_attachment lists. The runtime
// only carries them, so one that cannot be read is an error only to a caller that asks for it.
class Attachments {
 public:
  // Reads those that lie beside the model's file. Of a saved engine that brought any, only the
  // STEM.names file is read, as the rest of the folder may belong to another model.
  void read_beside(const std::string& model_file);
  void add(std::string name, std::string content) { files_[std::move(name)] = std::move(content); }

  // Null if there is none. These two throw `io` for a file that could not be read.
  const std::string* find(const std::string& name) const;
  std::map<std::string, std::string_view> all() const;

 private:
  void read(const std::string& name, const std::string& folder, const std::string& file);

  std::map<std::string, std::variant<std::string, Error>> files_;
};

}  // namespace keel::core
