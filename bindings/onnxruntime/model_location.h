// Where a session's model is, with the weights that a client may give apart from it.
#pragma once

#include <map>

#include "keel/keel.hpp"

namespace keel::ort {

// The client keeps their memory until the session has been created.
struct GivenWeights {
  std::map<std::string, std::string_view> files;  // Of external data, by location.
  std::map<std::string, Tensor> initializers;     // In place of the model's own, by name.
};

struct ModelLocation {
  std::string path;
  std::string_view bytes;  // If there is no path.
  GivenWeights weights;
};

// A model that has been read. It borrows from its location.
class OpenedModel {
 public:
  // A model in memory has its external data in `folder`, unless that is empty.
  OpenedModel(const ModelLocation& location, const std::string& folder);
  OpenedModel(const OpenedModel&) = delete;
  OpenedModel& operator=(const OpenedModel&) = delete;

  const Model& model() const { return model_; }
  // Where it can be read again. Empty if any of it came from the client's memory.
  std::string absolute_path() const;
  // Writes it as an ONNX file, if it is one and its external data would be found from there.
  // `files` are those that its report lists.
  bool copy_to(const std::string& path, const std::vector<std::string>& files) const;

 private:
  Model open(const std::string& folder);

  const ModelLocation& location_;
  std::string edited_;
  std::string_view bytes_;  // Empty if Keel has read it by its path.
  Model model_;
};

}  // namespace keel::ort
