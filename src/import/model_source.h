// The files of one model. Each is read once and kept, so the model can be imported again, also by
// another process, when they have changed or gone.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "import/model_folder.h"
#include "platform/os.h"

namespace keel::core {

// Throws `unsupported` if the file is too large.
void require_size(const std::string& file, int64_t size, int64_t most_bytes);

struct ModelSource {
  // A name that ends in .cfg is of a Darknet model, as is any for which weights are named. They are
  // otherwise beside it, with the same stem.
  explicit ModelSource(std::string file, std::optional<std::string> weights = std::nullopt);

  // An ONNX model that is not from a file. Its external data is added, or else is in `folder`.
  static std::shared_ptr<ModelSource> in_memory(std::string_view onnx,
                                                std::string_view folder = "");
  void add_side_file(const std::string& location, std::string_view content);

  // These throw `unsupported` past the limits on size, before they read anything.
  const os::Bytes& graph_file();
  const os::Bytes& weights_file();
  // ONNX's external data. Throws `invalid_model` unless it is in the model's folder.
  const os::Bytes& side_file(const std::string& location);
  bool has_side_file(const std::string& location) const;

  std::string path;
  std::optional<std::string> weights_path;        // Of a Darknet model alone.
  std::map<std::string, os::Bytes> files;         // By path.
  std::map<std::string, std::string> side_paths;  // By location.
  std::set<std::string> paths_read;               // Of those files that are from the disk.
  bool is_sealed = false;                         // What is not here is then missing.
  Attachments attachments;
  // The models that its `ai.keel.Call` nodes name by position.
  std::vector<std::shared_ptr<ModelSource>> callees;
  // 0 if it calls no model.
  int call_depth() const;

 private:
  const os::Bytes& read(const std::string& file, int64_t most_bytes);
  std::string find_side_file(const std::string& location) const;

  int64_t bytes_read_ = 0;
};

}  // namespace keel::core
