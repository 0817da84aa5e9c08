// The numbers of fields are those of onnx.proto.
#include "vision/model/graph.h"

#include <protozero/pbf_writer.hpp>

#include "vision/model/batch_runner.h"

namespace keel::vision {
namespace {

using Writer = protozero::pbf_writer;

constexpr const char* kCall = "Call";
constexpr const char* kKeelDomain = "ai.keel";

template <typename T>
std::string_view bytes_of(const std::vector<T>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

void write_attribute(Writer& node, const Attribute& given) {
  Writer attribute(node, 5);
  attribute.add_string(1, given.name);
  if (const auto* number = std::get_if<int64_t>(&given.value)) attribute.add_int64(3, *number);
  if (const auto* real = std::get_if<float>(&given.value)) attribute.add_float(2, *real);
  if (const auto* text = std::get_if<std::string>(&given.value)) attribute.add_string(4, *text);
  if (const auto* list = std::get_if<Shape>(&given.value))
    attribute.add_packed_int64(8, list->begin(), list->end());
}

}  // namespace

Value Graph::input(const std::string& name, keel_dtype dtype, const Shape& shape) {
  inputs_.emplace_back(name, dtype, shape);
  std::string axes;
  for (const int64_t size : shape) {
    std::string axis;
    if (size >= 0) Writer(axis).add_int64(1, size);
    Writer(axes).add_message(1, axis);
  }
  std::string tensor;
  Writer(tensor).add_int32(1, dtype);
  Writer(tensor).add_message(2, axes);
  Writer graph(bytes_);
  Writer declaration(graph, 11);
  declaration.add_string(1, name);
  Writer(declaration, 2).add_message(1, tensor);
  return {this, name};
}

void Graph::output(const Value& value) {
  // One value may be several outputs, whose names must differ.
  const Value copy = op("Identity", {value});
  Writer graph(bytes_);
  Writer(graph, 12).add_string(1, copy.name);
}

Value Graph::constant(keel_dtype dtype, const Shape& shape, std::string_view bytes) {
  Value value{this, "keel/constant_" + std::to_string(names_++)};
  Writer graph(bytes_);
  Writer tensor(graph, 5);
  tensor.add_packed_int64(1, shape.begin(), shape.end());
  tensor.add_int32(2, dtype);
  tensor.add_string(8, value.name);
  tensor.add_bytes(9, bytes.data(), bytes.size());
  return value;
}

Value Graph::floats(const std::vector<float>& elements, const Shape& shape) {
  return constant(KEEL_FLOAT32, shape, bytes_of(elements));
}

Value Graph::integers(const Shape& elements, const Shape& shape) {
  return constant(KEEL_INT64, shape, bytes_of(elements));
}

Values Graph::node(const std::string& op, const Values& inputs, const Attributes& attributes,
                   size_t outputs) {
  Writer graph(bytes_);
  Writer node(graph, 1);
  Values results(outputs);
  for (const Value& input : inputs) node.add_string(1, input.name);
  for (Value& result : results) {
    result = {this, "keel/" + op + "_" + std::to_string(names_++)};
    node.add_string(2, result.name);
  }
  node.add_string(4, op);
  if (op == kCall) node.add_string(7, kKeelDomain);
  for (const Attribute& attribute : attributes) write_attribute(node, attribute);
  return results;
}

Values Graph::call(const Model& model, const Values& inputs, bool resizes, const Shape& nodes) {
  callees_.push_back(model);
  return node(kCall, inputs,
              {{"model", std::ssize(callees_) - 1}, {"resize", int64_t{resizes}}, {"nodes", nodes}},
              model.output_names().size() + nodes.size());
}

Values Graph::stack(const Values& results, int64_t count) {
  if (count == 1) return results;
  for (const Value& result : results) output(result);
  callees_ = {finish()};
  bytes_.clear();
  Values inputs;
  for (const auto& [name, dtype, shape] : std::exchange(inputs_, {}))
    inputs.push_back(input(name, dtype, stacked(shape, count)));
  return node(kCall, inputs, {{"batch", count}}, results.size());
}

Model Graph::finish() const {
  std::string bytes;
  Writer model(bytes);
  model.add_message(7, bytes_);
  for (const auto& [domain, version] : {std::pair{"", 17}, {kKeelDomain, 1}}) {
    Writer opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
  return Model::parse(bytes, callees_);
}

Value op(const std::string& name, const Values& inputs, const Attributes& attributes) {
  return inputs.front().graph->node(name, inputs, attributes, 1).front();
}

Value cast(const Value& x, keel_dtype dtype) { return op("Cast", {x}, {{"to", int64_t{dtype}}}); }

Value reshape(const Value& x, const Shape& shape) {
  return op("Reshape", {x, x.graph->integers(shape)});
}

Value transpose(const Value& x, const Shape& order) {
  return op("Transpose", {x}, {{"perm", order}});
}

Value slice(const Value& x, int64_t axis, int64_t begin, int64_t end) {
  Graph& graph = *x.graph;
  return op("Slice", {x, graph.integers({begin}), graph.integers({end}), graph.integers({axis})});
}

Value concat(const Values& parts, int64_t axis) { return op("Concat", parts, {{"axis", axis}}); }

Value gather(const Value& x, const Value& indices, int64_t axis) {
  return op("Gather", {x, indices}, {{"axis", axis}});
}

Value unsqueeze(const Value& x, const Shape& axes) {
  return op("Unsqueeze", {x, x.graph->integers(axes)});
}

Value sum(const Value& x, int64_t axis) {
  return op("ReduceSum", {x, x.graph->integers({axis})}, {{"keepdims", int64_t{0}}});
}

Value sizes_of(const Value& x, int64_t begin, int64_t end) {
  return op("Shape", {x}, {{"start", begin}, {"end", end}});
}

Value rounded(const Value& x, double most) {
  return op("Round", {op("Clip", {x, x.graph->number(0), x.graph->number(most)})});
}

}  // namespace keel::vision
