// What an ONNX operator is to the importer: a function from one node to primitives.
#pragma once

#include <span>
#include <string_view>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "import/onnx/item.h"
#include "import/onnx/opsets.h"
#include "import/onnx/resolve.h"

namespace keel::core::onnx {

// An error that names its node. Those around that are not named too.
struct NodeError : Error {
  explicit NodeError(const Error& error) : Error(error) {}
};

// A node's outputs. Those that it does not want may be left out or missing.
struct Results {
  Results(Value only) : items{only} {}
  Results(Item only) : items{std::move(only)} {}
  Results(const Values& all) : items(items_of(all)) {}
  Results(Items all) : items(std::move(all)) {}

  Value first() const { return items.front().tensor(); }

  Items items;
};

// The walk over a model, as one node sees it.
class Walk {
 public:
  virtual ~Walk() = default;
  virtual Lowering& lowering() = 0;
  Builder& builder() { return lowering().builder; }
  // Lowers a subgraph in place, and returns its outputs.
  virtual Items run(const Body& body, const Items& arguments) = 0;
  // Builds what a run may skip, so nothing that it measures is kept. If it throws, neither are its
  // pauses and requirements.
  virtual void tentatively(const std::function<void()>& build) = 0;
  // Builds what only counts in a run with that option, which then stands for each such Choice.
  virtual Items assuming(const Choice& choice, size_t option,
                         const std::function<Items()>& build) = 0;
  // As ModelFile::call, of one of the model's callees. With a `batch` over 1, the inputs and
  // outputs are stacked, and no nodes are given.
  virtual Called call(int64_t callee, const Values& inputs, bool resizes, int64_t batch) = 0;
  // These two may end the walk, to ask for the inputs that decide the answer. Elements that larger
  // inputs decide are measured during the run.
  virtual std::vector<Expr> elements(Value value) = 0;
  virtual int64_t number(const Dim& size) = 0;
};

// One node being lowered. A missing or mistyped input or attribute is `invalid_model`.
class Call {
 public:
  Call(Walk& walk, const Operation& operation, Items inputs)
      : walk_(walk), operation_(operation), inputs_(std::move(inputs)) {}

  Walk& walk() const { return walk_; }
  Builder& builder() const { return walk_.builder(); }
  Requirements& require() const { return builder().require(); }
  std::string_view name() const;
  int64_t opset() const { return operation_.opset; }

  Value operator[](size_t input) const;
  // Null if it is left out.
  Value optional(size_t input) const { return item(input).tensor(); }
  // Of any kind. Only an operator that `takes_choices` gets a Choice.
  Item item(size_t input) const { return input < inputs_.size() ? inputs_[input] : Item(); }
  ElementType type_of(size_t input) const { return {(*this)[input].dtype(), item(input).narrow}; }
  // Of a variadic operator; at least one.
  Values inputs() const;
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return operation_.outputs.size(); }
  bool wants(size_t output) const {
    return output < output_count() && operation_.outputs[output] != kLeftOut;
  }

  // Attributes. One with no `otherwise` is required, but an absent list is empty.
  bool has(std::string_view name) const { return operation_.attributes.contains(name); }
  const Attribute& attribute(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, std::optional<float> otherwise = {}) const;
  std::string text(std::string_view name, const char* otherwise = nullptr) const;
  // The position of its value among `options`. The first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  // The same, where it may be narrow.
  ElementType element_type(std::string_view name, std::optional<DType> otherwise = {}) const;
  Extents integers(std::string_view name) const;
  // Exactly `count` of them.
  Extents integers(std::string_view name, size_t count, int64_t otherwise) const;
  std::vector<double> reals(std::string_view name) const;
  Call for_attributes_of(const Operation& other) const { return {walk_, other, {}}; }
  const Body& body(std::string_view name) const;
  Items run(const Body& body, const Items& arguments = {}) const {
    return walk_.run(body, arguments);
  }
  Called call(int64_t callee, bool resizes, int64_t batch) const {
    return walk_.call(callee, inputs(), resizes, batch);
  }
  // Lowers another operator with this node's outputs and attributes, but for the `changed` ones.
  using Changes = std::vector<std::pair<std::string, Attribute>>;
  Results as(std::string_view op, const Values& inputs, const Changes& changed = {},
             int64_t opset = kNewestOpset) const;

  // A list that later opsets take as an input, and earlier ones as an attribute. Null if absent.
  Value list(size_t input, std::string_view name) const;

  // The elements of a tensor that decides the graph's form; none for a null one.
  Extents integers_of(Value value) const;
  std::vector<Expr> elements_of(Value value) const;
  Shape sizes_of(Value value) const;
  // Of a tensor with one element.
  Expr element_of(Value value) const;
  Dim size_of(Value value) const { return sizes_of(as_scalar(value)).front(); }
  int64_t integer_of(Value value) const { return number(size_of(value)); }
  int64_t number(const Dim& size) const { return walk_.number(size); }

  // A tensor with one element, as one of rank 0.
  static Value as_scalar(Value value) { return reshape(value, {}); }

 private:
  Walk& walk_;
  const Operation& operation_;
  Items inputs_;
};

struct Operator {
  static constexpr size_t kVariadic = std::numeric_limits<size_t>::max();

  std::string_view name;  // Led by its domain, unless that is ONNX's own.
  Results (*lower)(const Call&);
  size_t most_inputs = 1;
  int64_t since = 1;  // It meant something else in earlier opsets.
};

// The form that it has in that opset. Null if Keel does not have that.
const Operator* find_operator(std::string_view name, int64_t opset = kNewestOpset);
// Whether it only passes on its input or looks at its presence, and so needs no branch for a
// Choice.
bool takes_choices(const Operator& op);
// Whether its results are elements of its first input, and so of the same narrow type.
bool keeps_narrow_type(const Operator& op);

// One for each file in operators/.
std::span<const Operator> attention_operators();
std::span<const Operator> control_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> fused_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> legacy_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> matrix_operators();
std::span<const Operator> plugin_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> random_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> region_operators();
std::span<const Operator> sampling_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> streaming_operators();
std::span<const Operator> text_operators();
std::span<const Operator> window_operators();

// Negative axes count from the end. One that is out of range or repeated is `invalid_model`.
size_t to_axis(int64_t axis, size_t rank);
Axes to_axes(const Extents& axes, size_t rank);
// first, first + 1, ..., end - 1
Axes axes_between(size_t first, size_t end);
bool contains(const Axes& axes, size_t axis);
Shape part_of(const Shape& shape, size_t first, size_t end);
Shape operator+(Shape front, const Shape& back);
void expect_rank(Value x, size_t least, size_t most = kMaxRank);
void expect_shape(Value x, const Shape& shape);
void expect_count(const char* what, size_t count, size_t expected);

// Whether it is only known once part of the model has run.
bool depends_on_data(const Graph& graph, const Dim& size);

inline Value reversed(Value x, size_t axis) {
  return slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1);
}
Value move_axis(Value x, size_t from, size_t to);
// From [N, ..., C] to [N, C, ...], and back.
Value channels_first(Value x);
inline Value channels_last(Value x) { return move_axis(x, 1, x.rank() - 1); }
// The sizes must add up to the axis's.
Values split_along(Value x, size_t axis, const Shape& sizes);
inline Value flattened(Value x) { return reshape(x, {product(x.shape())}); }
inline Value filled(Builder& builder, const TensorType& type, double value) {
  return generate(builder, type, [&](const Index&) { return number(value, type.dtype); });
}
// Each element's own index along an axis of `shape`; broadcasts to that shape.
Value indices_along(Builder& builder, const Shape& shape, size_t axis);
// A 16-bit float as float32, for a result that the next primitive must get unrounded.
inline Value widened(Value x) { return cast(x, compute_type(x.dtype())); }

}  // namespace keel::core::onnx
