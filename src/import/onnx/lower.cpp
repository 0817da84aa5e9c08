#include "import/onnx/lower.h"

#include <algorithm>

#include "base/limits.h"
#include "graph/batching.h"
#include "graph/control.h"
#include "graph/primitives/source.h"
#include "graph/size_folding.h"
#include "graph/value_bounds.h"
#include "import/onnx/choice_lowering.h"
#include "import/onnx/item_control.h"
#include "import/onnx/operators/elementwise.h"
#include "import/onnx/resizing.h"

namespace keel::core::onnx {
namespace {

// Assuming an input's value moves all that follows from it to the host's plain kernels. That suits
// a list of sizes or a flag, and never an image.
constexpr int64_t kMostAssumedElements = 1024;
// A list that steers an operator has an entry for each axis or output.
constexpr int64_t kLongestList = 1 << 16;

bool can_be_assumed(const Shape& shape) {
  const std::optional<int64_t> count = product(shape).value();
  return count ? *count <= kMostAssumedElements : shape.size() == 1;
}

std::string describe(const std::vector<Declaration::Size>& shape) {
  std::vector<std::string> sizes;
  sizes.reserve(shape.size());
  for (const auto& [value, name, denotation] : shape)
    sizes.push_back(value >= 0 ? std::to_string(value) : name.empty() ? "?" : name);
  return format("{}", sizes);
}

void check_shape(const Declaration& input, const Extents& given) {
  const auto fits = [](const Declaration::Size& wanted, int64_t size) {
    return size >= 0 && (wanted.value < 0 || wanted.value == size);
  };
  if (input.shape && !std::ranges::equal(*input.shape, given, fits))
    fail(Code::InvalidInput, "input \"{}\" must have shape {}, but has shape {}", input.name,
         describe(*input.shape), given);
}

void check_argument(const Declaration& input, Value given, bool resizes) {
  if (given.dtype() != input.dtype || (input.shape && given.rank() != input.shape->size()))
    fail(Code::InvalidModel, "input \"{}\" cannot be {} {}", input.name, given.dtype(),
         given.shape());
  for (size_t axis = 0; input.shape && !resizes && axis < given.rank(); ++axis)
    if (const int64_t size = (*input.shape)[axis].value; size >= 0)
      given.builder().require().equal(
          given.shape()[axis], size,
          {"the model's input must have {} along axis {}, but has shape {}", Dim(size),
           Dim(static_cast<int64_t>(axis)), given.shape()});
}

// It stands for any one example of a batch, and nothing is known of its elements.
Value one_example(const Declaration& input, Value stacked, int64_t batch) {
  Shape shape = unstacked_shape(stacked, batch);
  if (input.shape && input.shape->empty() && shape == Shape{1}) shape.clear();
  return stacked.builder().add_variable({stacked.dtype(), shape});
}

[[noreturn]] void refuse(const std::vector<std::string>& unsupported) {
  const auto lists = [&](const auto& is_meant) {
    return std::ranges::any_of(unsupported, is_meant);
  };
  std::string advice;
  if (lists([](const std::string& x) { return x.starts_with("operator com.microsoft.nchwc."); }))
    advice =
        ". ONNX Runtime saved this file in its blocked layout for one processor: use the original "
        "model, or save it again with graph_optimization_level at most ORT_ENABLE_EXTENDED";
  else if (lists([](const std::string& x) {
             return x.starts_with("operator ") && x.find(" opset ") == x.npos;
           }))
    advice = format(". An ONNX function in \"{}\" beside the model can define an operator",
                    kOperatorsFile);
  fail(Code::Unsupported, "Keel does not support {}{}", join(unsupported), advice);
}

// Thrown to end the walk once it has noted which inputs it needs.
struct Undecided : std::exception {};

class ModelWalk final : public Walk {
 public:
  ModelWalk(const ResolvedModel& model, Lowering& lowering, Resizing* resizing = nullptr)
      : model_(model),
        lowering_(lowering),
        builder_(lowering.builder),
        result_(lowering.result),
        resizing_(resizing),
        slots_(model.slot_count) {
    if (!model.summary.unsupported.empty()) refuse(model.summary.unsupported);
  }

  Lowered lower(const Assumptions& assumptions) {
    for (const Declaration& input : model_.summary.optional_inputs)
      assume_value(input, assumptions);
    for (const Declaration& input : model_.summary.inputs)
      if (!assume_value(input, assumptions)) add_input(input, assumptions);
    if (!result_.needs_shapes.empty()) return std::move(result_);
    try {
      const Items outputs = run_operations(model_.main);
      for (size_t i = 0; i < outputs.size(); ++i) add_output(model_.summary.outputs[i], outputs[i]);
    } catch (const Undecided&) {
      return std::move(result_);
    }
    return {builder_.finish()};
  }

  // The model has loaded by itself, so what fails now is put down to its inputs.
  Called answer(const Values& inputs) {
    const std::vector<Declaration>& declared = model_.summary.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) bind_input(declared[i], inputs[i], true);
    Called called{with_fixed_ranks(*this, run_operations(model_.main)), {}};
    for (const Operation& operation : model_.main.operations) {
      const Slot slot = operation.outputs.empty() ? kLeftOut : operation.outputs.front();
      const Value* tensor = slot == kLeftOut ? nullptr : slots_[slot].item.as<Value>();
      called.nodes.push_back(tensor ? *tensor : Value());
    }
    return called;
  }

  Called call(int64_t callee, const Values& inputs, bool resizes, int64_t batch) override {
    if (callee < 0 || callee >= std::ssize(model_.callees))
      fail(Code::InvalidModel, "it calls model {}, but {} are given", callee,
           model_.callees.size());
    const ModelFile& model = *model_.callees[callee];
    const std::vector<Declaration>& declared = model.summary().inputs;
    expect_count("inputs", inputs.size(), declared.size());
    Values arguments = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (batch > 1) arguments[i] = one_example(declared[i], inputs[i], batch);
      check_argument(declared[i], arguments[i], resizes);
    }
    const auto before = std::pair(builder_.graph().pauses.size(), lowering_.draws);
    Called called = model.call(lowering_, arguments, resizes);
    if (batch == 1) return called;
    if (before != std::pair(builder_.graph().pauses.size(), lowering_.draws))
      fail(Code::Unsupported,
           "a model cannot be batched if it draws random numbers, or if the data decide its sizes "
           "or branches, as with NMS; use a batch of 1");
    return {batched(called.outputs, arguments, inputs, batch), {}};
  }

  Lowering& lowering() override { return lowering_; }

  Items run(const Body& body, const Items& arguments) override {
    expect_count("inputs of a subgraph", body.inputs.size(), arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) slots_[body.inputs[i]] = {arguments[i], assumed_};
    const std::vector<OriginPtr> origins = builder_.origins();
    Items outputs = run_operations(body);
    builder_.set_origins(origins);
    return outputs;
  }

  void tentatively(const std::function<void()>& build) override {
    const auto outside = std::tuple(measured_, chosen_, depth_, lowering_.iterations);
    Builder::Checkpoint checkpoint = builder_.checkpoint();
    try {
      build();
    } catch (...) {
      builder_.restore(std::move(checkpoint));
      std::tie(measured_, chosen_, depth_, lowering_.iterations) = outside;
      throw;
    }
    std::tie(measured_, chosen_, depth_, lowering_.iterations) = outside;
  }

  Items assuming(const Choice& choice, size_t option,
                 const std::function<Items()>& build) override {
    chosen_.emplace_back(choice.which, option);
    Items results = build();
    chosen_.pop_back();
    return results;
  }

  std::vector<Expr> elements(Value value) override {
    if (auto found = known(value.id())) return std::move(*found);
    if (product(value.shape()).value() > kLongestList)
      fail(Code::InvalidModel, "expected a short list, got shape {}", value.shape());
    const Tensor* tensor = folded(value).constant();
    if (!tensor) return measured(value);
    std::vector<Expr> elements(tensor->count());
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      elements[i] = constant(tensor->get(i), tensor->dtype());
    return elements;
  }

  int64_t number(const Dim& size) override {
    if (size.value()) return size.constant();
    if (depends_on_data(builder_.graph(), size))
      fail(Code::Unsupported, "a rank, an axis, a step or a kernel size that depends on the data");
    ask_for_shapes();
  }

 private:
  struct Binding {
    Item item;
    bool assumed = false;  // Its value or shape follows from an assumption.
  };

  Items run_operations(const Body& body) {
    if (++depth_ > limits::kNesting + 1)
      fail(Code::Unsupported, "subgraphs are nested more than {} deep", limits::kNesting);
    for (const Operation& operation : body.operations) lower(operation);
    --depth_;
    Items outputs;
    for (const Slot slot : body.outputs) {
      if (slot == kLeftOut)
        fail(Code::InvalidModel, "a graph's output is an input that is left out");
      outputs.push_back(read(slot));
    }
    return outputs;
  }

  std::optional<std::vector<Expr>> known(ValueId value) const {
    const auto found = measured_.find(value);
    return found != measured_.end() ? found->second : builder_.known_elements(value);
  }

  // `value` as a constant, if small inputs and constants decide it.
  Value folded(Value value) {
    const Graph& graph = builder_.graph();
    const std::set<ValueId> sources = ancestors(value.id(), [](ValueId) { return true; });
    const auto changes = [&](ValueId id) {
      return graph[id].as<Variable>() || Value(&builder_, id) == lowering_.random_key;
    };
    if (std::ranges::any_of(sources, changes)) return value;
    std::set<std::string> deciding;
    for (const Port& input : graph.inputs) {
      if (!sources.contains(input.value)) continue;
      if (!can_be_assumed(graph.type_of(input).shape)) return value;
      deciding.insert(input.name);
    }
    if (!deciding.empty()) {
      result_.needs_values = std::move(deciding);
      throw Undecided();
    }

    // What is left depends on sizes, or was too large to fold unasked.
    std::map<ValueId, Value> constants;
    for (const ValueId id : sources) {
      const Node node = graph[id];
      Values inputs;
      for (const ValueId input : node.inputs) inputs.push_back(constants[input]);
      constants[id] = builder_.materialized(inputs.empty() ? Value(&builder_, id)
                                                           : builder_.add(node.op, inputs));
      if (!constants[id].constant()) return value;
    }
    return constants[value.id()];
  }

  // Measures only what the list is assembled from, so that its constants stay constants.
  std::vector<Expr> measured(Value list) {
    number(product(list.shape()));
    const Graph& graph = builder_.graph();
    const auto is_short = [&](ValueId id) {
      const std::optional<int64_t> count = product(graph[id].type.shape).value();
      return count && *count <= kMostKnownElements;
    };
    const auto is_assembled = [&](ValueId id) {
      const Node& node = graph[id];
      const bool only_moves = node.role() == Role::Movement;
      return !known(id) && is_short(id) && (only_moves || node.role() == Role::Elementwise) &&
             std::ranges::all_of(node.inputs, [&](ValueId input) {
               return is_short(input) && (only_moves || !is_float(graph[input].type.dtype));
             });
    };
    std::vector<ValueId> assembled;
    Values parts;
    for (const ValueId id : ancestors(list.id(), is_assembled)) {
      if (is_assembled(id))
        assembled.push_back(id);
      else if (!known(id) && !measure_as_count({&builder_, id}))
        parts.emplace_back(&builder_, id);
    }
    measure_together(parts);
    for (const ValueId id : assembled) {
      std::vector<std::vector<Expr>> inputs;
      for (const ValueId input : graph[id].inputs) inputs.push_back(*known(input));
      if (auto elements = fold_sizes(graph[id], graph, builder_.require(), inputs))
        measured_[id] = std::move(*elements);
      else
        measure_together({Value(&builder_, id)});
    }
    return *known(list.id());
  }

  // A single number with a bound is measured alone, so that it can stay on the device.
  bool measure_as_count(Value value) {
    const bool is_number = product(value.shape()).is(1) && value.dtype() != DType::Bool;
    const std::optional<Dim> most = is_number ? upper_bound_of(value) : std::nullopt;
    if (!most) return false;
    const Expr count = index_value(measure(value, most).front());
    measured_[value.id()] = {cast(count, compute_type(value.dtype()))};
    return true;
  }

  // In one pause. A float travels as its bits.
  void measure_together(const Values& values) {
    if (values.empty()) return;
    Values lists;
    for (const Value& value : values)
      lists.push_back(flattened(is_float(value.dtype())
                                    ? reinterpreted(cast(value, DType::F64), DType::I64)
                                    : cast(value, DType::I64)));
    const Shape sizes = measure(concat(lists, 0));
    auto next = sizes.begin();
    for (const Value& value : values) {
      std::vector<Expr>& elements = measured_[value.id()];
      elements.resize(product(value.shape()).constant());
      for (Expr& element : elements) {
        const Expr bits = index_value(*next++);
        element = cast(is_float(value.dtype()) ? apply(Op::Reinterpret, bits) : bits,
                       compute_type(value.dtype()));
      }
    }
  }

  bool assume_value(const Declaration& input, const Assumptions& assumptions) {
    const auto given = assumptions.values.find(input.name);
    if (given == assumptions.values.end()) return false;
    const Tensor& tensor = given->second;
    if (tensor.dtype() != input.dtype)
      fail(Code::InvalidInput, "input \"{}\" must be {}, but is {}", input.name, *input.dtype,
           tensor.dtype());
    check_shape(input, tensor.shape());
    builder_.set_origins({std::make_shared<Origin>(Origin{input.name, "input"})});
    bind_input(input, builder_.add_constant(tensor), true);
    return true;
  }

  void add_input(const Declaration& input, const Assumptions& assumptions) {
    if (input.name == kRandomKey) fail(Code::Unsupported, "an input named \"{}\"", kRandomKey);
    Shape shape;
    const auto given = assumptions.shapes.find(input.name);
    const bool assumed = given != assumptions.shapes.end();
    if (assumed) {
      check_shape(input, given->second);
      shape = to_shape(given->second);
    } else if (input.shape) {
      for (const auto& [value, name, denotation] : *input.shape) {
        const std::string shown = name.empty() ? format("{}[{}]", input.name, shape.size()) : name;
        shape.push_back(
            value >= 0 ? Dim(value)
                       : builder_.input_size(builder_.graph().inputs.size(), shape.size(), shown));
      }
    } else {
      result_.needs_shapes.insert(input.name);
    }
    bind_input(input, builder_.add_input(input.name, {*input.dtype, shape}), assumed);
  }

  void bind_input(const Declaration& input, Value value, bool assumed) {
    const Slot slot = model_.input_slots.at(input.name);
    slots_[slot] = {typed(slot, value), assumed};
  }

  Item typed(Slot slot, Value value) const {
    const auto narrow = model_.narrow_types.find(slot);
    return {value, narrow == model_.narrow_types.end() ? nullptr : narrow->second};
  }

  // Files often declare wrong shapes for their outputs, so only the type is held against them.
  void add_output(const Declaration& output, const Item& item) {
    std::optional<Dim> rank;
    int64_t most = 0;
    Value value;
    if (const auto* choice = item.as<Choice>()) {
      rank = choice->chosen(choice->ranks());
      most = std::ranges::max(choice->ranks());
      value = with_leading_axes(*choice);
    }
    const auto with_most_axes = [&](const Items& chosen) {
      if (chosen[0].as<Sequence>()) fail(Code::Unsupported, "a sequence as the model's output");
      Value x = chosen[0].tensor();
      while (std::ssize(x.shape()) < most) x = insert_axis(x, 0);
      return Items{x};
    };
    builder_.set_origins({std::make_shared<Origin>(Origin{output.name, "output"})});
    try {
      if (!value) value = for_chosen(*this, {item}, with_most_axes).front().tensor();
    } catch (const Error& error) {
      throw error.at(format("output \"{}\"", output.name));
    }
    if (output.dtype && output.dtype != value.dtype())
      fail(Code::InvalidModel, "output \"{}\" is declared as {}, but computed as {}", output.name,
           *output.dtype, value.dtype());
    builder_.add_output(output.name, value, rank);
  }

  Item read(Slot slot) {
    if (slot == kLeftOut) return {};
    Binding& binding = slots_[slot];
    if (binding.item.is_left_out())
      binding.item = typed(slot, builder_.add_constant(model_.initializers.at(slot).tensor));
    assumed_ |= binding.assumed;
    if (const auto* choice = binding.item.as<Choice>())
      for (const auto& [which, option] : chosen_)
        if (which == choice->which) return choice->options[option];
    return binding.item;
  }

  // Only those that it wants.
  Items outputs_of(const Operation& operation, Items inputs) {
    if (resizing_) resizing_->adapt(operation, inputs);
    const Items all = operation.op->lower({*this, operation, inputs}).items;
    if (resizing_) resizing_->note(operation, inputs, all);
    Items wanted;
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      if (operation.outputs[i] == kLeftOut) continue;
      if (i >= all.size() || all[i].is_left_out())
        fail(Code::InvalidModel, "it has no output {}", i);
      wanted.push_back(all[i]);
      if (!inputs.empty() && inputs[0].narrow && keeps_narrow_type(*operation.op))
        wanted.back().narrow = inputs[0].narrow;
    }
    return wanted;
  }

  void lower(const Operation& operation) {
    const bool in_assumed_branch = assumed_;
    try {
      if (++operations_ > limits::kNodes)
        fail(Code::Unsupported, "the model expands to more than {} nodes", limits::kNodes);
      builder_.set_origins({operation.origin});
      Items inputs;
      for (const Slot slot : operation.inputs) inputs.push_back(read(slot));
      if (inputs.size() > operation.op->most_inputs)
        fail(Code::InvalidModel, "it takes at most {} inputs", operation.op->most_inputs);

      const auto lowered = [&](const Items& given) { return outputs_of(operation, given); };
      const Items outputs = takes_choices(*operation.op)
                                ? lowered(inputs)
                                : lower_for_chosen(*this, operation, inputs, lowered);
      auto next = outputs.begin();
      for (const Slot slot : operation.outputs)
        if (slot != kLeftOut) slots_[slot] = {*next++, assumed_};
    } catch (const NodeError&) {
      throw;
    } catch (const Error& error) {
      const bool fed = assumed_ && error.code() == Code::InvalidModel;
      throw NodeError(Error(fed ? Code::InvalidInput : error.code(), error.what())
                          .at(to_string(*operation.origin)));
    }
    assumed_ = in_assumed_branch;
  }

  // With `value` itself, and none beyond those that the search does not go `through`.
  std::set<ValueId> ancestors(ValueId value, const std::function<bool(ValueId)>& through) const {
    std::set<ValueId> found{value};
    for (std::vector<ValueId> pending{value}; !pending.empty();) {
      const ValueId next = pending.back();
      pending.pop_back();
      if (!through(next)) continue;
      for (const ValueId input : builder_.graph()[next].inputs)
        if (found.insert(input).second) pending.push_back(input);
    }
    return found;
  }

  [[noreturn]] void ask_for_shapes() {
    for (const Port& input : builder_.graph().inputs)
      if (!fixed(builder_.graph().type_of(input).shape)) result_.needs_shapes.insert(input.name);
    ensure(!result_.needs_shapes.empty(), "a symbolic size comes from an input");
    throw Undecided();
  }

  const ResolvedModel& model_;
  Lowering& lowering_;
  Builder& builder_;
  Lowered& result_;
  Resizing* resizing_;
  std::vector<Binding> slots_;
  std::map<ValueId, std::vector<Expr>> measured_;
  std::vector<std::pair<Dim, size_t>> chosen_;  // The options that `assuming` has been given.
  bool assumed_ = false;  // Of what the node being lowered has read, or the Ifs around it.
  int depth_ = 0;
  int64_t operations_ = 0;
};

}  // namespace

Lowered lower(const ResolvedModel& model, const Assumptions& assumptions) {
  Lowering lowering;
  return ModelWalk(model, lowering).lower(assumptions);
}

Called call(const ResolvedModel& model, Lowering& caller, const Values& inputs, bool resizes) {
  if (!resizes) return ModelWalk(model, caller).answer(inputs);
  Assumptions usual;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Declaration& input = model.summary.inputs[i];
    Extents shape;
    for (size_t axis = 0; axis < inputs[i].rank(); ++axis) {
      const int64_t declared = input.shape ? (*input.shape)[axis].value : -1;
      shape.push_back(declared >= 0 ? declared : inputs[i].shape()[axis].value().value_or(-1));
    }
    if (std::ranges::count(shape, -1) == 0) usual.shapes[input.name] = shape;
  }
  Resizing resizing;
  Lowering rehearsal;
  if (!ModelWalk(model, rehearsal, &resizing).lower(usual).graph)
    fail(Code::Unsupported, "it cannot be resized, as its inputs' elements decide its form");
  resizing.end_rehearsal();
  return ModelWalk(model, caller, &resizing).answer(inputs);
}

}  // namespace keel::core::onnx
