#include "onnxruntime/initializers.h"

#include "base/protobuf.h"

namespace keel::ort {
namespace {

namespace protobuf = core::protobuf;

// The numbers of fields in onnx.proto.
constexpr uint32_t kModelGraph = 7, kGraphInitializer = 5;
constexpr uint32_t kTensorSizes = 1, kTensorElementType = 2, kTensorName = 8, kTensorBytes = 9;

bool has_type_of(std::string_view initializer, const Tensor& tensor) {
  Shape shape;
  int dtype = 0;
  for (protozero::pbf_reader reader(initializer.data(), initializer.size()); reader.next();) {
    switch (reader.tag_and_type()) {
      case protozero::tag_and_type(kTensorSizes, protozero::pbf_wire_type::varint):
        shape.push_back(reader.get_int64());
        break;
      case protozero::tag_and_type(kTensorSizes, protozero::pbf_wire_type::length_delimited):
        for (const int64_t size : reader.get_packed_int64()) shape.push_back(size);
        break;
      case protozero::tag_and_type(kTensorElementType, protozero::pbf_wire_type::varint):
        dtype = reader.get_int32();
        break;
      default: reader.skip();
    }
  }
  return dtype == tensor.dtype() && shape == tensor.shape();
}

std::string initializer_of(const std::string& name, const Tensor& tensor) {
  const Shape shape = tensor.shape();
  const Tensor on_host = Tensor::zeros(tensor.dtype(), shape);
  tensor.copy_to(on_host);
  std::string message;
  protozero::pbf_writer writer(message);
  writer.add_packed_int64(kTensorSizes, shape.begin(), shape.end());
  writer.add_int32(kTensorElementType, tensor.dtype());
  writer.add_string(kTensorName, name);
  writer.add_bytes(kTensorBytes, on_host.data<char>().data(), on_host.data<char>().size());
  return message;
}

}  // namespace

std::string with_initializers(std::string_view onnx,
                              std::map<std::string, Tensor> replacements) try {
  std::string graph;
  for (const auto& [number, encoded, payload] :
       protobuf::fields_of(protobuf::payload_of(onnx, kModelGraph))) {
    const auto found =
        number == kGraphInitializer
            ? replacements.find(std::string(protobuf::payload_of(payload, kTensorName)))
            : replacements.end();
    if (found == replacements.end()) {
      graph += encoded;
      continue;
    }
    const auto& [name, tensor] = *found;
    if (!has_type_of(payload, tensor))
      throw Error(KEEL_INVALID_INPUT,
                  "what is given for initializer \"" + name + "\" has another type or shape");
    protozero::pbf_writer(graph).add_message(kGraphInitializer, initializer_of(name, tensor));
    replacements.erase(found);
  }
  if (!replacements.empty())
    throw Error(KEEL_INVALID_INPUT,
                "no initializer is named \"" + replacements.begin()->first + '"');
  return protobuf::with_payload(onnx, kModelGraph, graph);
} catch (const protozero::exception&) {
  throw Error(KEEL_INVALID_MODEL, "the model is damaged, cut short, or not in the ONNX format");
}

}  // namespace keel::ort
