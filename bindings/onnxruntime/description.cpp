#include <nlohmann/json.hpp>

#include "onnxruntime/inference.h"

namespace keel::ort {
namespace {

using Json = nlohmann::json;

int dtype_named(const Json& name) {
  for (int number = KEEL_FLOAT32; number <= KEEL_BFLOAT16; ++number)
    if (const char* known = keel_dtype_name(static_cast<keel_dtype>(number));
        known && name == known)
      return number;
  return 0;
}

std::vector<Port> ports_of(const Json& list) {
  std::vector<Port> ports;
  for (const Json& tensor : list) {
    TensorInfo info{dtype_named(tensor.at("dtype")), {}, {}, !tensor.at("shape").is_null()};
    for (const Json& size : tensor.at("shape")) {
      info.shape.push_back(size.is_number() ? size.get<int64_t>() : -1);
      info.names.push_back(size.is_number() || size == "?" ? "" : size);
    }
    info.denotations = tensor.value("denotations", std::vector<std::string>(info.shape.size()));
    ports.push_back({tensor.at("name"), std::move(info)});
  }
  return ports;
}

}  // namespace

Description::Description(const Model& model) {
  const Json report = Json::parse(model.inspect());
  inputs = ports_of(report.at("inputs"));
  optional_inputs = ports_of(report.at("optional_inputs"));
  about = report.at("about");
  about["producer"] = report.at("producer");
  report.at("files").get_to(files);
  is_onnx = report.at("format") == "onnx";
  metadata = report.at("metadata");
  saved_options = report.at("saved_options");

  // The file gives the names of open sizes, and those numbers that Keel cannot infer.
  outputs = ports_of(report.at("inferred_outputs"));
  const std::vector<Port> declared = ports_of(report.at("outputs"));
  for (size_t i = 0; i < outputs.size(); ++i) {
    TensorInfo& info = outputs[i].info;
    const TensorInfo& said = declared[i].info;
    for (size_t axis = 0; said.shape.size() == info.shape.size() && axis < info.shape.size();
         ++axis)
      if (info.shape[axis] < 0)
        std::tie(info.shape[axis], info.names[axis]) = std::tie(said.shape[axis], said.names[axis]);
  }
}

}  // namespace keel::ort
