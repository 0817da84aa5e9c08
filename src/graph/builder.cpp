#include "graph/builder.h"

#include <algorithm>
#include <limits>

#include "base/limits.h"
#include "graph/dim_bounds.h"
#include "graph/primitives/count.h"
#include "graph/primitives/map.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/source.h"
#include "graph/primitives/view.h"
#include "graph/size_folding.h"
#include "graph/weight_folding.h"

namespace keel::core {
namespace {

// Folding a broadcast would turn a few bytes into a tensor that has to be read from memory.
constexpr int64_t kMostGrowth = 1024;
// A node that reads more is left to the run, whose kernels are fast and can be cancelled.
constexpr double kMostReads = 1 << 28;
// Computing an element costs as much as about this many further reads.
constexpr double kReadsPerElement = 16;

// Roughly, for the primitives whose work is not in proportion to their tensors.
double reads_per_element(const Node& node, const Operands& io, const Extents& result) {
  if (const auto* pool = node.as<Pool>()) {
    double taps = 1;
    for (const Window& window : pool->windows) taps *= static_cast<double>(window.size);
    return taps;
  }
  if (node.as<Recurrence>()) return static_cast<double>(io.in[1].shape[1] * io.in[1].shape[2]);
  if (node.role() != Role::Matrix) return 0;
  Sizes sizes{io.bindings, {}, result};
  for (const TensorView& input : io.in) sizes.in.push_back(input.shape);
  double reads = 1;
  for (const Interval& range : node.op->footprint(1, Box(result.size(), {0, 1}), sizes))
    reads *= static_cast<double>(range.size());
  return reads;
}

}  // namespace

Node Value::node() const { return builder_->graph()[id_]; }
TensorType Value::type() const { return builder_->graph()[id_].type; }
DType Value::dtype() const { return builder_->graph()[id_].type.dtype; }
Shape Value::shape() const { return builder_->graph()[id_].type.shape; }
size_t Value::rank() const { return builder_->graph()[id_].type.rank(); }
Value Value::input(size_t which) const { return {builder_, builder_->graph()[id_].inputs[which]}; }

Dim Value::size(int64_t axis) const {
  const Shape& sizes = builder_->graph()[id_].type.shape;
  if (axis < -std::ssize(sizes) || axis >= std::ssize(sizes))
    fail(Code::InvalidModel, "a tensor of shape {} has no axis {}", sizes, axis);
  return sizes[axis < 0 ? axis + std::ssize(sizes) : axis];
}

const Tensor* Value::constant() const {
  const auto* op = as<Constant>();
  return op ? &op->tensor : nullptr;
}

Builder::Builder(const Graph& graph) {
  graph_.symbols = graph.symbols;
  graph_.requirements = graph.requirements;
}

void Builder::set_origins(std::vector<OriginPtr> origins) {
  origins_ = std::move(origins);
  graph_.requirements.blame(origins_.front());
}

void Builder::absorb_origins(Value value) {
  std::vector<OriginPtr> origins = graph_[value.id()].origins;
  for (const OriginPtr& origin : origins_)
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  set_origins(std::move(origins));
}

Dim Builder::input_size(size_t input, size_t axis, std::string name) {
  graph_.symbols.push_back({input, axis, {}});
  return Dim::symbol(static_cast<int>(graph_.symbols.size() - 1), std::move(name));
}

Dim Builder::size_from(const Expr& formula) {
  const Expr integer = cast(formula, DType::I64);
  if (const std::optional<Dim> size = integer.dim()) return *size;
  const auto found = std::ranges::find(graph_.symbols, integer, &SymbolSource::formula);
  const auto id = static_cast<int>(found - graph_.symbols.begin());
  if (found == graph_.symbols.end()) graph_.symbols.push_back({0, 0, integer});
  using Limits = std::numeric_limits<int64_t>;
  return Dim::symbol(id, format("size{}", id), {Limits::min(), Limits::max()});
}

Dim Builder::paused_symbol(Range range, std::optional<Dim> most) {
  const auto id = static_cast<int>(graph_.symbols.size());
  if (most) range = {0, std::clamp<int64_t>(range_of(*most).high, 0, range.high)};
  graph_.symbols.push_back({.from_data = true, .most = std::move(most)});
  return Dim::symbol(id, format("count{}", id), range);
}

Value Builder::add_variable(TensorType type) {
  return append({std::make_shared<Variable>(), {}, std::move(type), origins_});
}

size_t Builder::add_pause() {
  graph_.pauses.push_back({graph_.nodes.size(), std::move(graph_.requirements)});
  rewind_to(graph_.pauses.size() - 1);
  return graph_.pauses.size() - 1;
}

void Builder::rewind_to(size_t pause) {
  graph_.pauses.resize(pause + 1);
  graph_.requirements = {};
  graph_.requirements.blame(origins_.front());
}

void Builder::restore(Checkpoint checkpoint) {
  graph_.pauses.resize(checkpoint.pauses);
  graph_.requirements = std::move(checkpoint.requirements);
  origins_ = std::move(checkpoint.origins);
}

Value Builder::add_input(std::string name, TensorType type) {
  const auto origin = std::make_shared<Origin>(Origin{name, "input"});
  const Value value = append({std::make_shared<Input>(), {}, std::move(type), {origin}});
  graph_.inputs.push_back({std::move(name), value.id()});
  return value;
}

Value Builder::add_constant(Tensor tensor) {
  stored_elements_ += static_cast<double>(tensor.count());
  return append_constant(std::move(tensor));
}

Value Builder::append_constant(Tensor tensor) {
  TensorType type{tensor.dtype(), to_shape(tensor.shape())};
  return append({std::make_shared<Constant>(std::move(tensor)), {}, std::move(type), origins_});
}

void Builder::add_output(std::string name, Value value, const std::optional<Dim>& rank) {
  if (rank) graph_.output_ranks[graph_.outputs.size()] = *rank;
  graph_.outputs.push_back({std::move(name), value.id()});
}

Value Builder::add(std::shared_ptr<const Primitive> op, const Values& inputs) {
  Node node{std::move(op), {}, {}, origins_};
  Inference given{{}, graph_.requirements};
  int64_t constant_elements = 0;
  for (const Value& input : inputs) {
    node.inputs.push_back(input.id());
    given.in.push_back(input.type());
    if (const Tensor* tensor = input.constant()) constant_elements += tensor->count();
  }
  node.type = node.op->infer(given);
  if (node.as<Count>()) return append(std::move(node));  // Folding it would leave its symbol unset.
  for (const Dim& size : node.type.shape)
    require().nonnegative(size, {"the result would have shape {}", node.type.shape});

  const std::optional<Extents> extents = fixed(node.type.shape);
  if (extents && element_count(*extents) <= constant_elements + kMostGrowth)
    if (std::optional<Tensor> tensor = compute_constant(node))
      return append_constant(std::move(*tensor));

  std::optional<std::vector<Expr>> known = compute_known(node);
  if (known && std::ranges::all_of(*known, [](const Expr& x) { return x->op == Op::Constant; })) {
    Tensor tensor(node.type.dtype, *extents);
    for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, (*known)[i]->constant);
    return append_constant(std::move(tensor));
  }
  const Value value = append(std::move(node));
  if (known) known_[value.id()] = std::move(*known);
  return value;
}

Value Builder::materialized(Value value) {
  if (value.node().role() == Role::Source) return value;
  std::optional<Tensor> tensor = compute_constant(graph_[value.id()]);
  return tensor ? append_constant(std::move(*tensor)) : value;
}

void Builder::store_as(Value value, DType dtype) {
  Node& node = graph_.nodes[value.id()];
  ensure(compute_type(dtype) == compute_type(node.type.dtype) && node.role() != Role::Source,
         "only the storage of a computed float changes");
  node.type.dtype = dtype;
}

std::optional<std::vector<Expr>> Builder::known_elements(ValueId value) const {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  const auto* source = graph_[value].as<Constant>();
  if (!source || source->tensor.count() > kMostKnownElements) return std::nullopt;
  std::vector<Expr> elements(source->tensor.count());
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    elements[i] = constant(source->tensor.get(i), source->tensor.dtype());
  return elements;
}

Graph Builder::finish() {
  graph_.prune();
  return std::move(graph_);
}

Value Builder::append(Node node) {
  if (node.type.rank() > kMaxRank)
    fail(Code::Unsupported, "a tensor has {} axes; the limit is {}", node.type.rank(), kMaxRank);
  if (std::ssize(graph_.nodes) >= limits::kPrimitives)
    fail(Code::Unsupported, "the model is lowered to more than {} primitives", limits::kPrimitives);
  check_cancelled();
  graph_.nodes.push_back(std::move(node));
  return {this, graph_.nodes.size() - 1};
}

std::optional<Tensor> Builder::compute_constant(const Node& node) {
  const std::optional<Extents> extents = fixed(node.type.shape);
  if (!extents) return std::nullopt;
  if (element_count(*extents) == 0) return Tensor(node.type.dtype, *extents);
  const Bindings no_symbols;
  Operands io{no_symbols, {}, {}};
  std::vector<Tensor> tensors;
  for (const ValueId input : node.inputs) {
    const auto* source = graph_[input].as<Constant>();
    if (!source) return std::nullopt;
    io.in.push_back(tensors.emplace_back(source->tensor).view());
  }
  if (node.op->depends_on_symbols()) return std::nullopt;
  if (const auto* view = node.as<View>();
      view && view->is_reshape_of(graph_[node.inputs[0]].type.shape))
    return graph_[node.inputs[0]].as<Constant>()->tensor.reshaped(*extents);

  const auto elements = static_cast<double>(element_count(*extents));
  const double reads = elements * reads_per_element(node, io, *extents);
  if (reads > kMostReads) return std::nullopt;
  folded_elements_ += elements + reads / kReadsPerElement;
  const double most = limits::kFoldedElements + limits::kFoldedPerStoredElement * stored_elements_;
  if (folded_elements_ > most)
    fail(Code::Unsupported, "the model's constants expand to more than {:.0f} elements", most);
  if (const auto* map = node.as<Map>())
    if (std::optional<Tensor> folded = fold_weights(*map, tensors)) return folded;
  Tensor result(node.type.dtype, *extents);
  io.out = result.view();
  try {
    node.op->reference(io);
  } catch (const Error& error) {
    // A fault in constants is visible in the model alone.
    throw error.code() == Code::InvalidInput ? Error(Code::InvalidModel, error.what()) : error;
  }
  return result;
}

std::optional<std::vector<Expr>> Builder::compute_known(const Node& node) {
  std::vector<std::vector<Expr>> inputs;
  for (const ValueId input : node.inputs) {
    auto elements = known_elements(input);
    if (!elements) return std::nullopt;
    inputs.push_back(std::move(*elements));
  }
  return fold_sizes(node, graph_, require(), inputs);
}

}  // namespace keel::core
