#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/primitive.h"

namespace keel::core {

// A node has one output, so its position names that value too.
using ValueId = size_t;

struct Node {
  std::shared_ptr<const Primitive> op;
  std::vector<ValueId> inputs;
  TensorType type;
  std::vector<OriginPtr> origins;  // Never empty. Errors are blamed on the first.

  template <typename P>
  const P* as() const {
    return dynamic_cast<const P*>(op.get());
  }
  Role role() const { return op->role(); }
  std::string blame() const { return to_string(*origins.front()); }
};

struct Port {
  std::string name;
  ValueId value = 0;
};

// How a symbol gets its value: from an axis of an input, or by a formula in earlier symbols.
struct SymbolSource {
  size_t input = 0;
  size_t axis = 0;
  Expr formula;
};

struct Graph {
  std::vector<Node> nodes;  // Each after its inputs.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SymbolSource> symbols;
  Requirements requirements;

  const Node& operator[](ValueId value) const { return nodes[value]; }
  const TensorType& type_of(const Port& port) const { return nodes[port.value].type; }

  // How often each value is read; being an output counts as once.
  std::vector<int> use_counts() const;
  // Drops the nodes that no output needs. Inputs stay.
  void prune();
  // Checks the inputs' shapes and every requirement. Throws `invalid_input`.
  Bindings bind(const std::vector<Extents>& input_shapes) const;
};

}  // namespace keel::core
