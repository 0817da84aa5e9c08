// The inputs that a model is calibrated on.
#pragma once

#include "runtime/model.h"
#include "runtime/options.h"

namespace keel::core {

// Those of a folder, which are read one at a time, and then those that are given.
class Samples {
 public:
  // Throws `io` if there is no such folder, and `invalid_input` if it has no sample.
  Samples(const Model& model, const std::string& folder, std::vector<Sample> given);

  size_t size() const { return paths_.size() + given_.size(); }
  // The feed fits the model, and lasts for the call. An error says which sample it came from.
  void use(size_t which, const std::function<void(Feed&)>& work) const;

 private:
  Sample read(const std::string& path) const;

  const Model& model_;
  std::vector<std::string> paths_;
  std::vector<Sample> given_;
};

}  // namespace keel::core
