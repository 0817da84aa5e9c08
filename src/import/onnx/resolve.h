// A model with its names resolved, its nodes in order, and its functions inlined.
#pragma once

#include <limits>

#include "import/onnx/proto.h"

namespace keel::core::onnx {

// Numbers the tensors of all graphs, so a subgraph reads an enclosing graph's like its own.
using Slot = size_t;
constexpr Slot kLeftOut = std::numeric_limits<Slot>::max();

struct Operator;

struct Operation {
  const Operator* op = nullptr;  // Null only in an unsupported model.
  int64_t opset = 0;
  OriginPtr origin;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  Attributes attributes;
};

struct Body {
  std::vector<Slot> inputs;
  std::vector<Operation> operations;  // Each after those that it reads.
  std::vector<Slot> outputs;
  std::vector<Declaration> declared_outputs;
};

struct ResolvedModel {
  ModelSummary summary;
  Body main;
  std::map<std::string, Slot> input_slots;  // Optional inputs too.
  std::map<Slot, NamedTensor> initializers;
  std::map<Slot, const NarrowType*> narrow_types;  // Of the inputs and initializers that have one.
  size_t slot_count = 0;
  std::vector<std::shared_ptr<const ModelFile>> callees;
};

// What is unsupported is listed in the summary. What is wrong throws `invalid_model`.
// `find_functions` is called once, if an operator is unknown, for functions that may define it.
ResolvedModel resolve(const ModelProto& model, const std::function<ModelProto()>& find_functions);

}  // namespace keel::core::onnx
