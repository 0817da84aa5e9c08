#include "vision/model/network.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "vision/text.h"

namespace keel::vision {
namespace {

using Json = nlohmann::json;

keel_dtype dtype_named(const Json& name) {
  for (int number = KEEL_FLOAT32; number <= KEEL_BFLOAT16; ++number)
    if (const char* known = keel_dtype_name(static_cast<keel_dtype>(number));
        known && name == known)
      return static_cast<keel_dtype>(number);
  return KEEL_FLOAT32;
}

Port port_of(const Json& tensor) {
  Port port{tensor.at("name"), dtype_named(tensor.at("dtype")), {}};
  for (const Json& size : tensor.at("shape"))
    port.shape.push_back(size.is_number() ? size.get<int64_t>() : -1);
  return port;
}

std::string listed(const std::vector<Port>& ports) {
  std::vector<std::string> texts;
  for (const Port& port : ports) {
    std::vector<std::string> sizes;
    sizes.reserve(port.shape.size());
    for (const int64_t size : port.shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
    texts.push_back(
        format("\"{}\" {} [{}]", port.name, keel_dtype_name(port.dtype), joined(sizes, ", ")));
  }
  return joined(texts, ", ");
}

}  // namespace

bool Port::is_float() const {
  return dtype == KEEL_FLOAT32 || dtype == KEEL_FLOAT16 || dtype == KEEL_BFLOAT16 ||
         dtype == KEEL_FLOAT64;
}

Network::Network(const std::string& path, const std::optional<std::string>& weights)
    : Network(weights ? Model(path, *weights) : Model(path)) {}

Network::Network(Model loaded) : file(loaded.path()), model(std::move(loaded)) {
  const Json report = Json::parse(model.inspect());
  is_darknet = report.at("format") == "darknet";
  metadata = report.at("metadata");
  for (const Json& node : report.at("nodes")) nodes.emplace_back(node.at(0), node.at(1));
  for (const Model::Input& input : model.inputs())
    inputs.push_back({input.name, input.dtype, input.shape});
  for (const Json& inferred : report.at("inferred_outputs")) {
    const Shape declared = port_of(report.at("outputs").at(outputs.size())).shape;
    Shape& shape = outputs.emplace_back(port_of(inferred)).shape;
    if (!shape.empty() && shape.size() == declared.size() && shape.back() < 0)
      shape.back() = declared.back();
  }
}

std::optional<size_t> Network::find_output(std::initializer_list<Test> tests,
                                           std::initializer_list<size_t> taken) const {
  for (const Test& test : tests)
    for (size_t i = 0; i < outputs.size(); ++i)
      if (test(outputs[i]) && std::ranges::count(taken, i) == 0) return i;
  return std::nullopt;
}

std::string Network::says(const std::string& key) const {
  return metadata.contains(key) ? metadata.at(key) : "";
}

void Network::refuse(const std::string& why) const {
  fail(KEEL_UNSUPPORTED, "\"{}\" {}; it takes {} and gives {}", file, why, listed(inputs),
       listed(outputs));
}

std::optional<Layout> Layout::of(const Port& port, int64_t most_channels) {
  if (port.shape.size() != 3 && port.shape.size() != 4) return std::nullopt;
  const auto is_channels = [&](int64_t size) {
    return size == 1 || (size >= 3 && size <= most_channels);
  };
  const bool is_first = port.from_end(2) == 3 ||
                        (is_channels(port.from_end(2)) && port.from_end(0) != 3) ||
                        (port.from_end(2) < 0 && port.from_end(0) < 0);
  const int64_t channels = port.from_end(is_first ? 2 : 0);
  if (channels >= 0 && !is_channels(channels)) return std::nullopt;
  const Size size{port.from_end(is_first ? 0 : 1), port.from_end(is_first ? 1 : 2)};
  return Layout{port.dtype, port.from_end(3) < 0 ? 1 : port.from_end(3),
                channels < 0 ? 3 : channels, !is_first,
                size.width > 0 && size.height > 0 ? std::optional(size) : std::nullopt};
}

Value Layout::to_model(Value images) const {
  Graph& graph = *images.graph;
  if (batch > 1) images = op("Expand", {images, graph.integers({batch, 1, 1, 1})});
  if (has_channels_last) images = transpose(images, {0, 2, 3, 1});
  if (batch == 0) images = op("Squeeze", {images, graph.integers({0})});
  return cast(images, dtype);
}

Value Layout::from_model(Value images) const {
  images = cast(batch == 0 ? unsqueeze(images, {0}) : slice(images, 0, 0, 1), KEEL_FLOAT32);
  return has_channels_last ? transpose(images, {0, 3, 1, 2}) : images;
}

}  // namespace keel::vision
