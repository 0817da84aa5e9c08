#include "runtime/calibration/samples.h"

#include <algorithm>

#include "base/folder.h"

namespace keel::core {
namespace {

bool is_tensor_file(std::string_view path) {
  return path.ends_with(".npy") || path.ends_with(".pb");
}

}  // namespace

Samples::Samples(const Model& model, const std::string& folder, std::vector<Sample> given)
    : model_(model), given_(std::move(given)) {
  if (folder.empty()) return;
  for (const std::string& name : os::list_folder(folder))
    if (!name.starts_with('.') && (is_tensor_file(name) || name.ends_with('/')))
      paths_.push_back(format("{}/{}", folder, name));
  if (paths_.empty())
    fail(Code::InvalidInput, "\"{}\" has no samples: .npy or .pb files, or folders of them",
         folder);
}

Sample Samples::read(const std::string& path) const {
  if (is_tensor_file(path)) return {{"", read_tensor(path).tensor}};
  const std::vector<std::string> files = os::list_folder(path);
  Sample sample;
  for (const Declaration& input : model_.summary.inputs) {
    const std::string numbered = format("input_{}", sample.size());
    const std::vector names{input.name + ".npy", input.name + ".pb", numbered + ".npy",
                            numbered + ".pb"};
    const auto file = std::ranges::find_first_of(names, files);
    if (file == names.end()) fail(Code::InvalidInput, "it has none of {}", join(names));
    sample.push_back({input.name, read_tensor(path + *file).tensor});
  }
  return sample;
}

void Samples::use(size_t which, const std::function<void(Feed&)>& work) const {
  const bool is_file = which < paths_.size();
  try {
    const Sample sample = is_file ? read(paths_[which]) : given_[which - paths_.size()];
    const std::vector<Declaration>& inputs = model_.summary.inputs;
    Feed feed;
    for (const auto& [name, tensor] : sample) {
      if (name.empty() && sample.size() != inputs.size())
        fail(Code::InvalidInput, "the model has {} inputs, not {}", inputs.size(), sample.size());
      const std::string& input = name.empty() ? inputs[feed.size()].name : name;
      if (!feed.emplace(input, Fed{tensor.dtype(), tensor.shape(), &tensor}).second)
        fail(Code::InvalidInput, "input \"{}\" is given twice", input);
    }
    model_.check(feed);
    work(feed);
  } catch (const Error& error) {
    throw error.at(is_file ? format("calibrating on \"{}\"", paths_[which])
                           : format("calibrating on sample {}", which - paths_.size()));
  }
}

}  // namespace keel::core
