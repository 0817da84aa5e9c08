#include "support/onnx_writer.h"

#include <protozero/pbf_writer.hpp>

namespace keel::support {

using Writer = protozero::pbf_writer;

// The field numbers are those of onnx.proto.

OnnxGraph& OnnxGraph::input(const std::string& name, Element element, const Integers& shape) {
  std::string axes;
  for (const int64_t size : shape) {
    std::string axis;
    if (size >= 0) Writer(axis).add_int64(1, size);
    Writer(axes).add_message(1, axis);
  }
  Writer graph(bytes_);
  Writer value(graph, 11);
  value.add_string(1, name);
  Writer type(value, 2);
  Writer tensor(type, 1);
  tensor.add_int32(1, static_cast<int>(element));
  tensor.add_message(2, axes);
  return *this;
}

OnnxGraph& OnnxGraph::output(const std::string& name) {
  Writer graph(bytes_);
  Writer(graph, 12).add_string(1, name);
  return *this;
}

OnnxGraph& OnnxGraph::weights(const std::string& name, const Integers& shape) {
  Writer graph(bytes_);
  Writer tensor(graph, 5);
  size_t count = 1;
  for (const int64_t size : shape) {
    tensor.add_int64(1, size);
    count *= size;
  }
  std::vector<float> elements(count);
  for (size_t i = 0; i < count; ++i) elements[i] = static_cast<float>(i * 7 % 17) / 8 - 1;
  tensor.add_int32(2, static_cast<int>(Element::Float));
  tensor.add_packed_float(4, elements.begin(), elements.end());
  tensor.add_string(8, name);
  return *this;
}

OnnxGraph& OnnxGraph::node(const std::string& op, const Names& inputs, const std::string& result,
                           const std::vector<Attribute>& attributes) {
  constexpr int kInt = 2;
  constexpr int kGraph = 5;
  constexpr int kInts = 7;
  Writer graph(bytes_);
  Writer node(graph, 1);
  for (const std::string& input : inputs) node.add_string(1, input);
  node.add_string(2, result);
  node.add_string(4, op);
  for (const auto& [name, value] : attributes) {
    Writer attribute(node, 5);
    attribute.add_string(1, name);
    if (const auto* number = std::get_if<int64_t>(&value)) {
      attribute.add_int64(3, *number);
      attribute.add_int32(20, kInt);
    } else if (const auto* numbers = std::get_if<Integers>(&value)) {
      for (const int64_t each : *numbers) attribute.add_int64(8, each);
      attribute.add_int32(20, kInts);
    } else {
      attribute.add_message(6, std::get<const OnnxGraph*>(value)->bytes_);
      attribute.add_int32(20, kGraph);
    }
  }
  return *this;
}

std::string OnnxGraph::model() const {
  std::string bytes;
  Writer model(bytes);
  model.add_message(7, bytes_);
  Writer(model, 8).add_int64(2, 17);
  return bytes;
}

}  // namespace keel::support
