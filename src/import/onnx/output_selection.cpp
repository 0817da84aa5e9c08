// The file is edited, and not the graph, so that what is left is a model like any other: it can be
// saved or sent to a worker, and nothing remains of the loops and checks of the nodes that are
// gone.
#include "import/onnx/output_selection.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/protobuf.h"

namespace keel::core::onnx {
namespace {

using protobuf::payload_of;
using protobuf::payloads_of;
using ValueNames = std::set<std::string_view>;

// The numbers of fields in onnx.proto.
constexpr uint32_t kModelGraph = 7;
constexpr uint32_t kGraphNode = 1, kGraphInitializer = 5, kGraphInput = 11, kGraphOutput = 12;
constexpr uint32_t kNodeInput = 1, kNodeOutput = 2, kNodeAttribute = 5;
constexpr uint32_t kAttributeGraph = 6, kValueName = 1, kTensorName = 8;

// With every name that its subgraphs use, as those may be of the enclosing graph.
void add_names_read(std::string_view node, std::vector<std::string_view>& names) {
  for (const std::string_view input : payloads_of(node, kNodeInput)) names.push_back(input);
  for (const std::string_view attribute : payloads_of(node, kNodeAttribute)) {
    const std::string_view graph = payload_of(attribute, kAttributeGraph);
    for (const std::string_view inner : payloads_of(graph, kGraphNode))
      add_names_read(inner, names);
    for (const std::string_view output : payloads_of(graph, kGraphOutput))
      names.push_back(payload_of(output, kValueName));
  }
}

ValueNames values_needed(std::string_view graph, const std::vector<std::string>& outputs) {
  std::map<std::string_view, std::string_view> makers;
  for (const std::string_view node : payloads_of(graph, kGraphNode))
    for (const std::string_view output : payloads_of(node, kNodeOutput)) makers[output] = node;

  // An initializer that is also an input stays, as it may be fed.
  std::vector<std::string_view> pending(outputs.begin(), outputs.end());
  for (const std::string_view input : payloads_of(graph, kGraphInput))
    pending.push_back(payload_of(input, kValueName));
  ValueNames needed;
  while (!pending.empty()) {
    const std::string_view name = pending.back();
    pending.pop_back();
    if (!name.empty() && needed.insert(name).second && makers.contains(name))
      add_names_read(makers.at(name), pending);
  }
  return needed;
}

std::string graph_giving(std::string_view graph, const std::vector<std::string>& names) {
  const ValueNames needed = values_needed(graph, names);
  const auto is_needed = [&](std::string_view name) { return needed.contains(name); };
  std::map<std::string_view, std::string_view> outputs;
  std::string kept;
  for (const auto& [number, encoded, payload] : protobuf::fields_of(graph)) {
    if (number == kGraphNode && std::ranges::none_of(payloads_of(payload, kNodeOutput), is_needed))
      continue;
    if (number == kGraphInitializer && !is_needed(payload_of(payload, kTensorName))) continue;
    if (number == kGraphOutput)
      outputs[payload_of(payload, kValueName)] = encoded;
    else
      kept += encoded;
  }
  for (const std::string& name : names) {
    if (!outputs.contains(name)) fail(Code::InvalidInput, "no output is named \"{}\"", name);
    kept += outputs.at(name);
  }
  return kept;
}

}  // namespace

std::shared_ptr<ModelSource> select_outputs(const ModelSource& source,
                                            const std::vector<std::string>& names) {
  if (source.weights_path) fail(Code::Unsupported, "only an ONNX model's outputs can be selected");
  if (names.empty()) fail(Code::InvalidInput, "at least one output must be selected");
  const std::string_view model = source.files.at(source.path).text();
  const std::string edited = protobuf::with_payload(
      model, kModelGraph, graph_giving(payload_of(model, kModelGraph), names));
  auto selected = std::make_shared<ModelSource>(source);
  selected->files[source.path] = ModelSource::in_memory(edited)->graph_file();
  return selected;
}

}  // namespace keel::core::onnx
