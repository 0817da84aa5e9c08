// The parts of onnx.proto that inference needs, as the file has them.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "import/model_file.h"
#include "import/onnx/narrow_type.h"
#include "import/tensor_file.h"

namespace keel::core::onnx {

struct GraphProto;
struct Body;

// A single number or string is a list of one.
struct Attribute {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  std::optional<Tensor> tensor;
  const NarrowType* narrow = nullptr;  // Of the tensor.
  std::shared_ptr<const GraphProto> graph;
  std::shared_ptr<const Body> body;  // The graph, once its names are resolved.
  std::string reference;             // To an attribute of the enclosing function.
};

using Attributes = std::map<std::string, std::shared_ptr<const Attribute>, std::less<>>;
using Opsets = std::map<std::string, int64_t>;  // By domain. ONNX's own is "ai.onnx".
constexpr const char* kOnnxDomain = "ai.onnx";

// What a node calls: an operator, or a function of the model.
struct Callee {
  std::string domain = kOnnxDomain;
  std::string name;
  std::string overload;

  bool operator<(const Callee& other) const {
    return std::tie(domain, name, overload) < std::tie(other.domain, other.name, other.overload);
  }
};

struct NodeProto {
  std::string name;
  Callee callee;
  std::vector<std::string> inputs;  // An empty name is one that is left out.
  std::vector<std::string> outputs;
  Attributes attributes;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<NamedTensor> initializers;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::map<std::string, const NarrowType*> narrow_types;  // Of those that have one, by name.
};

struct FunctionProto {
  GraphProto graph;
  Attributes defaults;
  Opsets opsets;
};

struct ModelProto {
  std::string producer;
  std::map<std::string, std::string> about;
  std::map<std::string, std::string> metadata;
  Opsets opsets;
  GraphProto graph;
  std::map<Callee, FunctionProto> functions;
  // Types that Keel does not have. Tensors of them are left empty.
  std::set<std::string> unsupported;
};

// Tensors share the bytes of the source's files. Damage is `invalid_model`.
ModelProto parse_model(ModelSource& source);
NamedTensor parse_tensor(ModelSource& source);

}  // namespace keel::core::onnx
