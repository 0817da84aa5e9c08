// A model that may be needed again, long after its engine was made.
#pragma once

#include "keel/keel.hpp"

namespace keel::ort {

class RetainedModel {
 public:
  // `path` is where it can be read again, or is empty.
  RetainedModel(const Model& model, std::string path);

  // Frees its memory, if it has a path.
  void unload();
  // Empty if it was unloaded, and its files have since changed or cannot be read.
  std::optional<Model> get() const;

 private:
  std::optional<Model> model_;
  std::string path_;
  uint64_t hash_;
};

}  // namespace keel::ort
