#pragma once

#include <map>
#include <memory>
#include <optional>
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
  // Nothing is fused into such a node, and it takes its operands in a layout of its choosing.
  bool stands_alone() const { return role() == Role::Matrix || role() == Role::Opaque; }
  std::string blame() const { return to_string(*origins.front()); }
};

// The input that the runtime feeds to a graph that draws random numbers: two uint64, which are the
// engine's seed and the number of the run.
constexpr const char* kRandomKey = "ai.keel.random_key";

struct Port {
  std::string name;
  ValueId value = 0;
};

// How a symbol gets its value: from an axis of an input, by a formula in earlier symbols, or from
// the data during the run.
struct SymbolSource {
  size_t input = 0;
  size_t axis = 0;
  Expr formula;
  bool from_data = false;
  std::optional<Dim> most;  // If it comes from the data, and is known to be in [0, most].
  // A Count node of this graph keeps it on the device. Otherwise a Pause brings it to the host.
  bool is_held = false;
};

// A point at which the host waits for the nodes so far, and decides what follows. All that it reads
// is read before anything is changed.
struct Pause {
  // Symbols from `first_symbol` on take the elements of an int64 value.
  struct Measurement {
    ValueId value = 0;
    int first_symbol = 0;
  };

  size_t position = 0;        // How many nodes come before it.
  Requirements requirements;  // Of the nodes since the last pause.
  std::optional<Measurement> measures;
  std::map<int, Dim> symbols;            // Their new values.
  std::map<ValueId, ValueId> variables;  // Their new values.
  std::map<ValueId, ValueId> appends;    // What each of these flat variables gains at its end.
  Expr jumps_if;                         // Null for never.
  size_t target = 0;                     // A jump goes on with what follows this pause.

  // Each variable that is assigned or appended to, and the value that it gets.
  std::map<ValueId, ValueId> changes() const;
  bool only_measures() const {
    return measures && symbols.empty() && changes().empty() && !jumps_if;
  }
};

struct Graph {
  std::vector<Node> nodes;  // Each after its inputs.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SymbolSource> symbols;
  std::vector<Pause> pauses;
  Requirements requirements;  // Of the nodes after the last pause.
  // By position, those that the data decide. Such an output has axes of 1 ahead of its own.
  std::map<size_t, Dim> output_ranks;

  const Node& operator[](ValueId value) const { return nodes[value]; }
  const TensorType& type_of(const Port& port) const { return nodes[port.value].type; }

  // How often each value is read; being an output counts as once.
  std::vector<int> use_counts() const;
  // Drops the nodes that no output, pause or Count needs. Inputs stay.
  void prune();
  // `moved_to` has the new position of each old node, and last that of their end. The inputs of
  // the new nodes must be renumbered already.
  void replace_nodes(std::vector<Node> replacements, const std::vector<ValueId>& moved_to);
  // Its requirements pass to what follows it. No jump may be to it.
  void remove_pause(size_t which);
  // Checks the inputs' shapes and `requirements`. Throws `invalid_input`.
  Bindings bind(const std::vector<Extents>& input_shapes) const;
  // Gives the symbols that have formulas their values, from those of the others, and gives each
  // held count its capacity: the most that it can be.
  void derive(Bindings& bindings) const;
};

}  // namespace keel::core
