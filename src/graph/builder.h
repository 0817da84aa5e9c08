#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace keel::core {

class Builder;

// A value of a graph being built. Accessors return copies, as adding a node moves the others.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, ValueId id) : builder_(builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  bool operator==(const Value&) const = default;
  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }

  Node node() const;
  TensorType type() const;
  DType dtype() const;
  Shape shape() const;
  size_t rank() const;
  // A negative axis counts from the end.
  Dim size(int64_t axis) const;
  Value input(size_t which) const;
  template <typename P>
  const P* as() const;
  // Null unless the value is a constant.
  const Tensor* constant() const;

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = 0;
};

using Values = std::vector<Value>;

// Builds a graph node by node. Each is checked by its shape rule as it is added, and folded if its
// inputs are constants or sizes.
class Builder {
 public:
  Builder() = default;
  // Goes on with the symbols and requirements of `graph`, and none of its nodes.
  explicit Builder(const Graph& graph);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // What the nodes and requirements added from now came from.
  void set_origins(std::vector<OriginPtr> origins);
  const std::vector<OriginPtr>& origins() const { return origins_; }
  // Also credits them to where `value` came from, ahead of the others.
  void absorb_origins(Value value);

  Dim input_size(size_t input, size_t axis, std::string name);
  // An integer expression of symbols, as a size.
  Dim size_from(const Expr& formula);
  // A symbol that the data decide, through a Pause. With `most`, it is in [0, most].
  Dim paused_symbol(Range range, std::optional<Dim> most = std::nullopt);
  Requirements& require() { return graph_.requirements; }

  Value add_input(std::string name, TensorType type);
  Value add_constant(Tensor tensor);
  // With a `rank`, the output is without the leading axes beyond that. The graph must have a pause.
  void add_output(std::string name, Value value, const std::optional<Dim>& rank = std::nullopt);
  Value add(std::shared_ptr<const Primitive> op, const Values& inputs);
  template <typename P>
  Value add(P op, const Values& inputs) {
    return add(std::shared_ptr<const Primitive>(std::make_shared<P>(std::move(op))), inputs);
  }
  // `value` as a constant if its inputs are, even where that makes them much larger.
  Value materialized(Value value);
  // Changes the type that a computed float is stored in; arithmetic is unaffected.
  void store_as(Value value, DType dtype);

  // For control.h. A pause is named by its position among the others.
  Value add_variable(TensorType type);
  size_t add_pause();
  Pause& pause(size_t which) { return graph_.pauses[which]; }
  void remove_pause(size_t which) { graph_.remove_pause(which); }
  // Forgets what has followed a pause.
  void rewind_to(size_t pause);

  // To take back the pauses and requirements that follow. The nodes stay until they are pruned.
  struct Checkpoint {
    size_t pauses = 0;
    Requirements requirements;
    std::vector<OriginPtr> origins;
  };
  Checkpoint checkpoint() const { return {graph_.pauses.size(), graph_.requirements, origins_}; }
  void restore(Checkpoint checkpoint);

  // The elements of a small value that depends on nothing but sizes.
  std::optional<std::vector<Expr>> known_elements(ValueId value) const;

  const Graph& graph() const { return graph_; }
  Graph finish();

 private:
  Value append(Node node);
  Value append_constant(Tensor tensor);
  std::optional<Tensor> compute_constant(const Node& node);
  std::optional<std::vector<Expr>> compute_known(const Node& node);

  Graph graph_;
  double stored_elements_ = 0;
  double folded_elements_ = 0;
  std::map<ValueId, std::vector<Expr>> known_;
  std::vector<OriginPtr> origins_{std::make_shared<Origin>()};
};

template <typename P>
const P* Value::as() const {
  return builder_->graph()[id_].as<P>();
}

}  // namespace keel::core
