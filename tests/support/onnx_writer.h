// Writes small ONNX models, at opset 17.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace keel::support {

using Integers = std::vector<int64_t>;

// As in TensorProto.DataType.
enum class Element : uint8_t { Float = 1, Int64 = 7, Bool = 9 };

class OnnxGraph {
 public:
  using Names = std::vector<std::string>;
  struct Attribute {
    std::string name;
    std::variant<int64_t, Integers, const OnnxGraph*> value;
  };

  // A negative size is left open.
  OnnxGraph& input(const std::string& name, Element element, const Integers& shape);
  OnnxGraph& output(const std::string& name);
  // Multiples of 1/8 in [-1, 1].
  OnnxGraph& weights(const std::string& name, const Integers& shape);
  OnnxGraph& node(const std::string& op, const Names& inputs, const std::string& result,
                  const std::vector<Attribute>& attributes = {});

  // The bytes of a model with this as its graph.
  std::string model() const;

 private:
  std::string bytes_;
};

}  // namespace keel::support
