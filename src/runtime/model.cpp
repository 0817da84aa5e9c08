#include "runtime/model.h"

#include <algorithm>

namespace keel::core {
namespace {

void check_against(const Declaration& declared, const Argument& fed) {
  if (declared.dtype && fed.dtype != *declared.dtype)
    fail(Code::InvalidInput, "input \"{}\" must be {}, but is {}", declared.name, *declared.dtype,
         fed.dtype);
  const auto fits = [](const Declaration::Size& size, int64_t given) {
    return size.value < 0 || size.value == given;
  };
  if (!declared.shape || std::ranges::equal(*declared.shape, fed.shape, fits)) return;
  std::vector<std::string> sizes;
  for (const auto& [value, name, denotation] : *declared.shape)
    sizes.push_back(value >= 0 ? std::to_string(value) : name.empty() ? "?" : name);
  fail(Code::InvalidInput, "input \"{}\" must have shape {}, but has shape {}", declared.name,
       sizes, fed.shape);
}

bool same_elements(const Tensor& a, const Argument& b) {
  return b.tensor && !b.is_on_device && a.shape() == b.shape &&
         std::equal(a.data(), a.data() + a.bytes(), b.tensor->data());
}

}  // namespace

Model::Model(std::shared_ptr<const ModelFile> source)
    : summary(source->summary()), graph(source->lower({}).graph) {
  if (!graph || !summary.optional_inputs.empty()) file = std::move(source);
}

Model::Model(Graph made) : graph(std::move(made)) {
  for (const Port& input : graph->inputs)
    if (input.name != kRandomKey) summary.inputs.push_back({input.name});
}

void Model::check(const Feed& feed) const {
  for (const auto& [name, fed] : feed) {
    const Declaration* declared = nullptr;
    for (const auto* inputs : {&summary.inputs, &summary.optional_inputs})
      for (const Declaration& input : *inputs)
        if (input.name == name) declared = &input;
    if (!declared) {
      std::vector<std::string> names;
      names.reserve(summary.inputs.size());
      for (const Declaration& input : summary.inputs) names.push_back('"' + input.name + '"');
      fail(Code::InvalidInput, "no input is named \"{}\"; the model takes {}", name, names);
    }
    check_against(*declared, fed);
  }
  for (const Declaration& input : summary.inputs)
    if (!feed.contains(input.name))
      fail(Code::InvalidInput, "input \"{}\" is not given", input.name);
}

bool Model::satisfies(const Assumptions& assumptions, const Feed& feed) const {
  for (const Declaration& input : summary.optional_inputs)
    if (feed.contains(input.name) != assumptions.values.contains(input.name)) return false;
  for (const auto& [name, value] : assumptions.values)
    if (!same_elements(value, feed.at(name))) return false;
  for (const auto& [name, shape] : assumptions.shapes)
    if (feed.at(name).shape != shape) return false;
  return true;
}

std::pair<Graph, Assumptions> Model::specialise(const Feed& feed) const {
  Assumptions assumed;
  Lowered lowered;
  for (const Declaration& input : summary.optional_inputs)
    if (feed.contains(input.name)) lowered.needs_values.insert(input.name);
  for (bool first = true; !lowered.graph; first = false) {
    bool learnt = first;
    for (const std::string& name : lowered.needs_values) {
      const Tensor* value = feed.at(name).tensor;
      if (!value)
        fail(Code::InvalidInput, "the elements of input \"{}\" decide what a run needs", name);
      if (feed.at(name).is_on_device)
        fail(Code::InvalidInput,
             "the elements of input \"{}\" decide the graph, so it must be in host memory", name);
      learnt |= assumed.values.emplace(name, value->converted(value->dtype())).second;
    }
    for (const std::string& name : lowered.needs_shapes)
      learnt |= assumed.shapes.emplace(name, feed.at(name).shape).second;
    ensure(learnt, "lowering asks for what it does not have");
    lowered = file->lower(assumed);
  }
  return {std::move(*lowered.graph), std::move(assumed)};
}

}  // namespace keel::core
