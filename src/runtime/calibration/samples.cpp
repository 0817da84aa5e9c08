#include "runtime/calibration/samples.h"

#include <algorithm>

#include "platform/folder.h"

namespace keel::core {
namespace {

bool is_tensor_file(std::string_view path) {
  return path.ends_with(".npy") || path.ends_with(".pb");
}

// An ONNX test data set keeps its expected results beside its inputs.
bool is_input_file(const os::FolderEntry& entry) {
  return !entry.is_folder() && is_tensor_file(entry.name) && !entry.name.starts_with('.') &&
         !entry.name.starts_with("output_");
}

// A file for each input, or none. They are all numbered or all named, as an input may itself be
// called "input_1".
std::vector<std::string> files_for(const std::vector<Declaration>& inputs,
                                   const std::vector<os::FolderEntry>& entries) {
  for (const bool is_numbered : {false, true}) {
    std::vector<std::string> found;
    for (const Declaration& input : inputs) {
      const std::string stem = is_numbered ? format("input_{}", found.size()) : input.name;
      const std::vector names{stem + ".npy", stem + ".pb"};
      const auto file = std::ranges::find_first_of(names, entries, {}, {}, &os::FolderEntry::name);
      if (file == names.end()) break;
      found.push_back(*file);
    }
    if (found.size() == inputs.size()) return found;
  }
  return {};
}

}  // namespace

Samples::Samples(const Model& model, const std::string& folder, std::vector<Sample> given)
    : model_(model), given_(std::move(given)) {
  if (folder.empty()) return;
  const std::vector<os::FolderEntry> entries = os::list_folder(folder);
  const std::vector<Declaration>& inputs = model.summary.inputs;
  const bool is_one_sample = inputs.size() > 1 && !files_for(inputs, entries).empty();
  if (is_one_sample) paths_.push_back(folder + '/');
  for (const os::FolderEntry& entry : entries) {
    const std::string path = format("{}/{}{}", folder, entry.name, entry.is_folder() ? "/" : "");
    if (entry.is_folder() ? !entry.name.starts_with('.') &&
                                std::ranges::any_of(os::list_folder(path), is_input_file)
                          : !is_one_sample && is_input_file(entry))
      paths_.push_back(path);
  }
  if (paths_.empty())
    fail(Code::InvalidInput, "\"{}\" has no samples: .npy or .pb files, or folders of them",
         folder);
}

Sample Samples::read(const std::string& path) const {
  if (is_tensor_file(path)) return {{"", read_tensor(path).tensor}};
  const std::vector<Declaration>& inputs = model_.summary.inputs;
  const std::vector<std::string> files = files_for(inputs, os::list_folder(path));
  if (files.empty())
    fail(Code::InvalidInput,
         "it needs a .npy or .pb file for each input, named as they are (the first is \"{}\") or "
         "input_0, input_1 and so on",
         inputs.empty() ? "" : inputs.front().name);
  Sample sample;
  for (size_t i = 0; i < files.size(); ++i)
    sample.push_back({inputs[i].name, read_tensor(path + files[i]).tensor});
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
      if (!feed.emplace(input, Argument{tensor.dtype(), tensor.shape(), &tensor}).second)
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
