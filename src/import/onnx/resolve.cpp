#include "import/onnx/resolve.h"

#include <algorithm>
#include <unordered_map>

#include "base/limits.h"
#include "import/onnx/operator.h"

namespace keel::core::onnx {
namespace {

using Names = std::set<std::string_view>;

// Adds the names that `node` reads, itself or in its subgraphs.
void add_reads(const NodeProto& node, Names& reads) {
  reads.insert(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    if (!attribute->graph) continue;
    const GraphProto& graph = *attribute->graph;
    Names outer;
    for (const NodeProto& inner : graph.nodes) add_reads(inner, outer);
    for (const Declaration& output : graph.outputs) outer.insert(output.name);
    for (const Declaration& input : graph.inputs) outer.erase(input.name);
    for (const NamedTensor& initializer : graph.initializers) outer.erase(initializer.name);
    for (const NodeProto& inner : graph.nodes)
      for (const std::string& output : inner.outputs) outer.erase(output);
    reads.merge(outer);
  }
}

std::string label(const NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
}

std::string operator_name(const Callee& callee) {
  return callee.domain == kOnnxDomain ? callee.name : callee.domain + '.' + callee.name;
}

// As near to the file's order as dependencies allow.
std::vector<const NodeProto*> sorted(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, size_t> maker;
  for (size_t i = 0; i < nodes.size(); ++i)
    for (const std::string& output : nodes[i].outputs)
      if (!output.empty()) maker.emplace(output, i);

  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    Names reads;
    add_reads(nodes[i], reads);
    for (const std::string_view name : reads) {
      if (!maker.contains(name)) continue;
      readers[maker[name]].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.insert(i);
  }

  std::vector<const NodeProto*> order;
  while (!ready.empty()) {
    const size_t next = ready.extract(ready.begin()).value();
    order.push_back(&nodes[next]);
    for (const size_t reader : readers[next])
      if (--awaited[reader] == 0) ready.insert(reader);
  }
  for (size_t i = 0; i < nodes.size(); ++i)
    if (awaited[i] > 0) fail(Code::InvalidModel, "node \"{}\" depends on a cycle", label(nodes[i]));
  return order;
}

// The model itself, or one call of a function.
struct Frame {
  const Frame* caller = nullptr;
  const FunctionProto* function = nullptr;
  Attributes arguments;
  std::string prefix;  // Of its nodes' names.
};

// The tensors of one graph.
struct Namespace {
  const Frame& frame;
  const Namespace* enclosing = nullptr;
  int depth = 0;
  std::unordered_map<std::string_view, Slot> slots;

  void define(std::string_view name, Slot slot) {
    if (!slots.emplace(name, slot).second)
      fail(Code::InvalidModel, "tensor \"{}\" is defined twice", name);
  }

  Slot find(std::string_view name, const std::string& reader) const {
    for (const Namespace* names = this; names; names = names->enclosing)
      if (const auto found = names->slots.find(name); found != names->slots.end())
        return found->second;
    fail(Code::InvalidModel, "{} needs tensor \"{}\", which nothing makes", reader, name);
  }
};

class Resolver {
 public:
  Resolver(const ModelProto& model, const std::function<ModelProto()>& find_functions)
      : model_(model), find_functions_(find_functions), unsupported_(model.unsupported) {}

  ResolvedModel run() {
    const Frame frame;
    Namespace names{frame};
    result_.main = body(model_.graph, names);

    ModelSummary& summary = result_.summary;
    summary.format = "onnx";
    summary.producer = model_.producer;
    summary.opsets = model_.opsets;
    summary.about = model_.about;
    summary.metadata = model_.metadata;
    for (const Operation& operation : result_.main.operations)
      summary.nodes.push_back(operation.origin);
    summary.outputs = model_.graph.outputs;
    summary.unsupported.assign(unsupported_.begin(), unsupported_.end());
    for (Declaration input : model_.graph.inputs) {
      const Slot slot = result_.input_slots[input.name] = names.slots[input.name];
      const bool optional = result_.initializers.contains(slot);
      if (optional && !input.dtype) input.dtype = result_.initializers[slot].tensor.dtype();
      if (!input.dtype && unsupported_.empty())
        fail(Code::InvalidModel, "input \"{}\" has no element type", input.name);
      (optional ? summary.optional_inputs : summary.inputs).push_back(std::move(input));
    }
    if (summary.outputs.empty()) fail(Code::InvalidModel, "the graph has no outputs");
    return std::move(result_);
  }

 private:
  Body body(const GraphProto& graph, Namespace& names) {
    Body body;
    spend(graph.inputs.size() + graph.initializers.size());
    for (const Declaration& input : graph.inputs)
      names.define(input.name, body.inputs.emplace_back(result_.slot_count++));
    for (const NamedTensor& initializer : graph.initializers) {
      const auto [entry, is_new] = names.slots.emplace(initializer.name, result_.slot_count);
      result_.slot_count += is_new;
      if (!result_.initializers.emplace(entry->second, initializer).second)
        fail(Code::InvalidModel, "tensor \"{}\" is defined twice", initializer.name);
      count_weight(initializer.tensor);
    }
    for (const auto& [name, type] : graph.narrow_types)
      result_.narrow_types[names.slots[name]] = type;
    body.outputs = add_nodes(graph, names, body);
    body.declared_outputs = graph.outputs;
    return body;
  }

  // Returns the graph's outputs.
  std::vector<Slot> add_nodes(const GraphProto& graph, Namespace& names, Body& body) {
    if (names.depth > limits::kNesting)
      fail(Code::Unsupported, "subgraphs and functions are nested more than {} deep",
           limits::kNesting);
    for (const NodeProto* node : sorted(graph.nodes)) add_node(*node, names, body);
    std::vector<Slot> outputs;
    outputs.reserve(graph.outputs.size());
    for (const Declaration& output : graph.outputs)
      outputs.push_back(names.find(output.name, "a graph's output"));
    return outputs;
  }

  void add_node(const NodeProto& node, Namespace& names, Body& body) {
    spend(1 + (node.inputs.size() + node.outputs.size() + node.attributes.size()) / 8);
    Operation operation;
    operation.origin =
        std::make_shared<Origin>(Origin{names.frame.prefix + label(node), node.callee.name});
    const std::string place = to_string(*operation.origin);
    for (const std::string& input : node.inputs)
      operation.inputs.push_back(input.empty() ? kLeftOut : names.find(input, place));
    operation.attributes = resolved(node.attributes, names);

    if (const FunctionProto* function = function_for(node.callee)) {
      const std::vector<Slot> results = inline_call(*function, operation, names, body);
      if (node.outputs.size() > results.size())
        fail(Code::InvalidModel, "{} has more outputs than its function", place);
      for (size_t i = 0; i < node.outputs.size(); ++i)
        if (!node.outputs[i].empty()) names.define(node.outputs[i], results[i]);
      return;
    }
    for (const std::string& output : node.outputs) {
      operation.outputs.push_back(output.empty() ? kLeftOut : result_.slot_count++);
      if (!output.empty()) names.define(output, operation.outputs.back());
    }
    choose_operator(node.callee, names.frame, operation);
    body.operations.push_back(std::move(operation));
  }

  Attributes resolved(const Attributes& attributes, const Namespace& names) {
    Attributes result;
    for (const auto& [name, attribute] : attributes) {
      if (!attribute->reference.empty()) {
        const Attributes& arguments = names.frame.arguments;
        if (const auto given = arguments.find(attribute->reference); given != arguments.end())
          result[name] = given->second;
      } else if (attribute->graph) {
        Namespace inner{names.frame, &names, names.depth + 1};
        result[name] = std::make_shared<Attribute>(
            Attribute{.body = std::make_shared<Body>(body(*attribute->graph, inner))});
      } else {
        if (attribute->tensor) count_weight(*attribute->tensor);
        result[name] = attribute;
      }
    }
    return result;
  }

  std::vector<Slot> inline_call(const FunctionProto& function, const Operation& call,
                                const Namespace& outside, Body& body) {
    const std::string place = to_string(*call.origin);
    for (const Frame* frame = &outside.frame; frame; frame = frame->caller)
      if (frame->function == &function)
        fail(Code::InvalidModel, "{} calls its function recursively", place);
    const std::vector<Declaration>& parameters = function.graph.inputs;
    if (call.inputs.size() > parameters.size())
      fail(Code::InvalidModel, "{} has more inputs than its function", place);

    spend((parameters.size() + function.graph.outputs.size() + function.defaults.size()) / 8);
    Frame frame{&outside.frame, &function, call.attributes,
                call.origin->name.substr(0, kLongestPrefix) + '/'};
    Namespace names{frame, nullptr, outside.depth + 1};
    for (size_t i = 0; i < parameters.size(); ++i)
      names.define(parameters[i].name, i < call.inputs.size() ? call.inputs[i] : kLeftOut);
    frame.arguments.merge(resolved(function.defaults, names));
    return add_nodes(function.graph, names, body);
  }

  const FunctionProto* function_for(const Callee& callee) {
    if (model_.functions.contains(callee)) return &model_.functions.at(callee);
    if (find_operator(operator_name(callee))) return nullptr;
    if (!library_) {
      library_ = find_functions_();
      unsupported_.merge(library_->unsupported);
      for (auto& [name, function] : library_->functions)
        function.opsets.insert(library_->opsets.begin(), library_->opsets.end());
    }
    return library_->functions.contains(callee) ? &library_->functions.at(callee) : nullptr;
  }

  void choose_operator(const Callee& callee, const Frame& frame, Operation& operation) {
    const std::string name = operator_name(callee);
    ++result_.summary.operators[name];
    if (!find_operator(name)) {
      unsupported_.insert("operator " + name);
      return;
    }
    const bool own = frame.function && frame.function->opsets.contains(callee.domain);
    const Opsets& opsets = own ? frame.function->opsets : model_.opsets;
    if (!opsets.contains(callee.domain))
      fail(Code::InvalidModel, "the model imports no opset of domain \"{}\"", callee.domain);
    operation.opset = opsets.at(callee.domain);
    operation.op = find_operator(name, operation.opset);
    if (!operation.op)
      unsupported_.insert(format("operator {} before opset {}", name, find_operator(name)->since));
    else if (is_newer_than_known(callee, operation))
      unsupported_.insert(format("operator {} as opset {} defines it", name, operation.opset));
  }

  // A definition that Keel cannot know shows in an input or an attribute that is new.
  static bool is_newer_than_known(const Callee& callee, const Operation& operation) {
    if (callee.domain != kOnnxDomain) return operation.opset > 1;
    const auto is_known = [&](const auto& attribute) {
      return is_known_attribute(callee.name, attribute.first);
    };
    return operation.opset > kNewestOpset && (operation.inputs.size() > operation.op->most_inputs ||
                                              !std::ranges::all_of(operation.attributes, is_known));
  }

  void count_weight(const Tensor& tensor) {
    ++result_.summary.weight_tensors;
    result_.summary.weight_bytes += tensor.bytes();
  }

  void spend(size_t operations) {
    if ((spent_ += operations) > limits::kNodes)
      fail(Code::Unsupported, "it expands to more than {} nodes", limits::kNodes);
  }

  // Keeps the names of inlined nodes from growing with the depth of the calls.
  static constexpr size_t kLongestPrefix = 200;

  const ModelProto& model_;
  const std::function<ModelProto()>& find_functions_;
  std::optional<ModelProto> library_;  // What that gave.
  ResolvedModel result_;
  std::set<std::string> unsupported_;
  size_t spent_ = 0;
};

}  // namespace

ResolvedModel resolve(const ModelProto& model, const std::function<ModelProto()>& find_functions) {
  return Resolver(model, find_functions).run();
}

}  // namespace keel::core::onnx
