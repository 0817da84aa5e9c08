// A pass is a rule for one node. The graph is built anew through it, so everything that a rule
// makes is checked by its shape rule and folded, and a rule can neither loop nor leave a graph half
// edited.
#pragma once

#include <functional>
#include <map>

#include "graph/builder.h"

namespace keel::core {

class Rewrite {
 public:
  // Returns the node's replacement, or null to keep it. `inputs` are already rewritten.
  using Rule = std::function<Value(Rewrite&, const Node& node, const Values& inputs)>;

  // A replacement must have the node's shape and compute type. An output keeps its element type.
  static Graph run(const Graph& graph, const Rule& rule);

  Builder& builder() { return builder_; }
  // The position of the node in the old graph.
  ValueId current() const { return current_; }
  // How many nodes and outputs of the old graph use the value. None, if a rule has just made it.
  int uses(Value value) const;
  bool is_sole(Value value) const { return uses(value) <= 1; }
  // The primitive of a value that has one user, or null.
  template <typename P>
  const P* sole(Value value) const {
    return is_sole(value) ? value.as<P>() : nullptr;
  }

 private:
  explicit Rewrite(const Graph& graph) : builder_(graph) {}

  Builder builder_;
  ValueId current_ = 0;
  std::map<ValueId, int> uses_;
};

Values inputs_of(Value value);

}  // namespace keel::core
