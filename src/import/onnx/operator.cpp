#include "import/onnx/operator.h"

#include <algorithm>
#include <numeric>

namespace keel::core::onnx {
namespace {

[[noreturn]] void mistyped(std::string_view name, const char* expected) {
  fail(Code::InvalidModel, "attribute \"{}\" must be {}", name, expected);
}

template <typename T>
const T& only(const std::vector<T>& values, std::string_view name, const char* expected) {
  if (values.size() != 1) mistyped(name, expected);
  return values.front();
}

}  // namespace

Value Call::operator[](size_t input) const {
  if (!optional(input)) fail(Code::InvalidModel, "input {} is missing", input);
  return optional(input);
}

std::string_view Call::name() const { return operation_.op->name; }

Values Call::inputs() const {
  Values all{(*this)[0]};
  while (all.size() < inputs_.size()) all.push_back((*this)[all.size()]);
  return all;
}

const Attribute& Call::attribute(std::string_view name) const {
  if (!has(name)) fail(Code::InvalidModel, "attribute \"{}\" is missing", name);
  return *operation_.attributes.find(name)->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : only(attribute(name).integers, name, "an integer");
}

// Runtimes disagree about any other value.
bool Call::flag(std::string_view name, bool otherwise) const {
  const int64_t value = integer(name, otherwise);
  if (value != 0 && value != 1) mistyped(name, "0 or 1");
  return value == 1;
}

double Call::real(std::string_view name, std::optional<float> otherwise) const {
  return otherwise && !has(name) ? *otherwise : only(attribute(name).reals, name, "a float");
}

std::string Call::text(std::string_view name, const char* otherwise) const {
  return otherwise && !has(name) ? otherwise : only(attribute(name).texts, name, "a string");
}

size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  if (!has(name)) return 0;
  const auto* found = std::ranges::find(options, text(name));
  if (found == options.end())
    fail(Code::InvalidModel, "attribute \"{}\" is \"{}\", which is none of {}", name, text(name),
         join(options));
  return found - options.begin();
}

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) const {
  const ElementType type = element_type(name, otherwise);
  if (type.narrow) fail(Code::Unsupported, "element type {} as \"{}\"", type.narrow->number, name);
  return type.dtype;
}

ElementType Call::element_type(std::string_view name, std::optional<DType> otherwise) const {
  const int64_t code = otherwise ? integer(name, 0) : integer(name);
  if (code == 0 && otherwise) return {*otherwise};
  if (code <= 0) mistyped(name, "an element type");
  const std::optional<ElementType> type = find_element_type(code);
  if (!type) fail(Code::Unsupported, "Keel does not support {}", describe_foreign_type(code));
  return *type;
}

Extents Call::integers(std::string_view name) const {
  if (!has(name)) return {};
  const Attribute& given = attribute(name);
  if (!given.reals.empty() || !given.texts.empty() || given.tensor) mistyped(name, "integers");
  return given.integers;
}

Extents Call::integers(std::string_view name, size_t count, int64_t otherwise) const {
  Extents values = integers(name);
  if (values.empty()) values.assign(count, otherwise);
  expect_count(std::string(name).c_str(), values.size(), count);
  return values;
}

std::vector<double> Call::reals(std::string_view name) const {
  if (!has(name)) return {};
  if (!attribute(name).integers.empty()) mistyped(name, "floats");
  return attribute(name).reals;
}

const Body& Call::body(std::string_view name) const {
  if (!attribute(name).body) mistyped(name, "a graph");
  return *attribute(name).body;
}

Results Call::as(std::string_view op, const Values& inputs, const Changes& changed,
                 int64_t opset) const {
  Operation other = operation_;
  other.op = find_operator(op, opset);
  other.opset = opset;
  ensure(other.op != nullptr, "an operator is lowered to one that exists");
  for (const auto& [name, value] : changed)
    other.attributes[name] = std::make_shared<Attribute>(value);
  return other.op->lower({walk_, other, items_of(inputs)});
}

Value Call::list(size_t input, std::string_view name) const {
  return has(name) ? builder().add_constant(Tensor::of_integers(integers(name))) : optional(input);
}

Extents Call::integers_of(Value value) const {
  Extents numbers;
  for (const Dim& size : sizes_of(value)) numbers.push_back(number(size));
  return numbers;
}

std::vector<Expr> Call::elements_of(Value value) const {
  return value ? walk_.elements(value) : std::vector<Expr>();
}

Shape Call::sizes_of(Value value) const {
  if (value && is_float(value.dtype()))
    fail(Code::InvalidModel, "expected integers, got a {} tensor", value.dtype());
  Shape sizes;
  for (const Expr& element : elements_of(value)) sizes.push_back(builder().size_from(element));
  return sizes;
}

Expr Call::element_of(Value value) const { return elements_of(as_scalar(value)).front(); }

const Operator* find_operator(std::string_view name, int64_t opset) {
  // The legacy forms come last, as they only count where the current one does not.
  for (const std::span<const Operator> family :
       {elementwise_operators(), shape_operators(),        window_operators(),
        matrix_operators(),      reduction_operators(),    indexing_operators(),
        sampling_operators(),    quantization_operators(), attention_operators(),
        signal_operators(),      selection_operators(),    control_operators(),
        recurrent_operators(),   region_operators(),       sequence_operators(),
        random_operators(),      fused_operators(),        plugin_operators(),
        loss_operators(),        streaming_operators(),    text_operators(),
        legacy_operators()})
    for (const Operator& op : family)
      if (op.name == name && op.since <= opset) return &op;
  return nullptr;
}

bool takes_choices(const Operator& op) {
  return op.name == "Identity" || op.name == "Optional" || op.name == "OptionalHasElement";
}

bool keeps_narrow_type(const Operator& op) {
  constexpr std::string_view kMovers[] = {"Concat",  "Expand",  "Flatten",   "Gather",
                                          "Pad",     "Reshape", "Slice",     "Split",
                                          "Squeeze", "Tile",    "Transpose", "Unsqueeze"};
  return std::ranges::count(kMovers, op.name) > 0;
}

size_t to_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count)
    fail(Code::InvalidModel, "a tensor of rank {} has no axis {}", rank, axis);
  return axis < 0 ? axis + count : axis;
}

Axes to_axes(const Extents& axes, size_t rank) {
  if (rank > kMaxRank) fail(Code::Unsupported, "more than {} axes", kMaxRank);
  Axes result;
  for (const int64_t axis : axes) {
    if (contains(result, to_axis(axis, rank)))
      fail(Code::InvalidModel, "axis {} is listed twice", axis);
    result.push_back(to_axis(axis, rank));
  }
  return result;
}

Axes axes_between(size_t first, size_t end) {
  Axes axes(end - std::min(first, end));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

bool contains(const Axes& axes, size_t axis) { return std::ranges::count(axes, axis) > 0; }

Shape part_of(const Shape& shape, size_t first, size_t end) {
  Shape part;
  for (const size_t axis : axes_between(first, end)) part.push_back(shape[axis]);
  return part;
}

Shape operator+(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

void expect_rank(Value x, size_t least, size_t most) {
  if (x.rank() >= least && x.rank() <= most) return;
  const char* bound = least == most ? "" : x.rank() < least ? "at least " : "at most ";
  fail(Code::InvalidModel, "expected rank {}{}, got shape {}", bound,
       x.rank() < least ? least : most, x.shape());
}

void expect_shape(Value x, const Shape& shape) {
  const Complaint misfit{"expected shape {}, got {}", shape, x.shape()};
  x.builder().require().equal(static_cast<int64_t>(x.rank()), std::ssize(shape), misfit);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    x.builder().require().equal(x.shape()[axis], shape[axis], misfit);
}

void expect_count(const char* what, size_t count, size_t expected) {
  if (count != expected) fail(Code::InvalidModel, "expected {} {}, got {}", expected, what, count);
}

bool depends_on_data(const Graph& graph, const Dim& size) {
  std::vector<int> symbols;
  Substitution note([&](const Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind == Atom::Kind::Symbol) symbols.push_back(leaf.id);
    return std::nullopt;
  });
  note(size);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t next = 0; next < symbols.size(); ++next) {
    const SymbolSource& source = graph.symbols[symbols[next]];
    if (source.from_data) return true;
    if (source.formula) for_each_node({source.formula}, [&](const Expr& part) { note(part->dim); });
  }
  return false;
}

Value move_axis(Value x, size_t from, size_t to) {
  Axes order = axes_between(0, x.rank());
  std::erase(order, from);
  order.insert(order.begin() + static_cast<ptrdiff_t>(to), from);
  return transpose(x, order);
}

Value channels_first(Value x) {
  expect_rank(x, 2);
  return move_axis(x, x.rank() - 1, 1);
}

Values split_along(Value x, size_t axis, const Shape& sizes) {
  const Complaint misfit{"cannot split an axis of size {} into {}", x.shape()[axis], sizes};
  Shape starts{0};
  for (const Dim& size : sizes) {
    x.builder().require().nonnegative(size, misfit);
    starts.push_back(starts.back() + size);
  }
  x.builder().require().equal(starts.back(), x.shape()[axis], misfit);
  Values parts;
  for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(slice(x, axis, starts[i], sizes[i]));
  return parts;
}

Value indices_along(Builder& builder, const Shape& shape, size_t axis) {
  Shape column(shape.size() - axis, 1);
  column[0] = shape[axis];
  return generate(builder, {DType::I64, column},
                  [](const Index& at) { return index_value(at[0]); });
}

}  // namespace keel::core::onnx
