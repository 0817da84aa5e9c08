// The numbers of fields are those of onnx.proto.
#include "import/onnx/proto.h"

#include <protozero/pbf_reader.hpp>

#include "base/limits.h"
#include "import/onnx/tensor_data.h"

namespace keel::core::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

[[noreturn]] void malformed() {
  fail(Code::InvalidModel, "it is damaged, cut short, or not in the ONNX format");
}

// Steps through the fields of one message.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (!reader_.next()) return false;
    number_ = reader_.tag();
    wire_ = reader_.wire_type();
    if (wire_ == Wire::length_delimited) {
      const protozero::data_view view = reader_.get_view();
      payload_ = {view.data(), view.size()};
      return true;
    }
    const char* start = reader_.data().data();
    reader_.skip();
    payload_ = {start, reader_.data().data()};
    return true;
  }

  uint32_t number() const { return number_; }
  std::string_view bytes() const { return payload(Wire::length_delimited); }
  std::string text() const { return std::string(bytes()); }

  int64_t integer() const {
    const std::string_view varint = payload(Wire::varint);
    const char* at = varint.begin();
    return static_cast<int64_t>(protozero::decode_varint(&at, varint.end()));
  }

  // A repeated number may come alone, or packed with others.
  std::string_view packed(Wire alone) const { return wire_ == alone ? payload_ : bytes(); }

  void append_to(std::vector<int64_t>& integers) const {
    const std::string_view varints = packed(Wire::varint);
    for (const char* at = varints.begin(); at != varints.end();)
      integers.push_back(static_cast<int64_t>(protozero::decode_varint(&at, varints.end())));
  }

  void append_to(std::vector<double>& reals) const {
    const std::string_view floats = packed(Wire::fixed32);
    if (floats.size() % sizeof(float) != 0) malformed();
    for (size_t i = 0; i < floats.size() / sizeof(float); ++i)
      reals.push_back(load(floats.data(), DType::F32, static_cast<int64_t>(i)).real());
  }

 private:
  std::string_view payload(Wire expected) const {
    if (wire_ != expected) malformed();
    return payload_;
  }

  protozero::pbf_reader reader_;
  uint32_t number_ = 0;
  Wire wire_ = Wire::unknown;
  std::string_view payload_;
};

std::string domain_named(std::string_view name) {
  return std::string(name.empty() ? kOnnxDomain : name);
}

void read_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) domain = field.bytes();
    if (field.number() == 2) version = field.integer();
  }
  opsets[domain_named(domain)] = version;
}

std::pair<std::string_view, std::string_view> read_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) entry.first = field.bytes();
    if (field.number() == 2) entry.second = field.bytes();
  }
  return entry;
}

class Parser {
 public:
  explicit Parser(ModelSource& source) : data_(source) {}

  std::set<std::string> unsupported;

  ModelProto model(std::string_view message) {
    ModelProto model;
    std::optional<std::string_view> main_graph;
    for (Fields field(message); next_entry(field);) {
      switch (field.number()) {
        case 2: model.producer = field.text(); break;
        case 4: model.about["domain"] = field.text(); break;
        case 5: model.about["version"] = std::to_string(field.integer()); break;
        case 6: model.about["description"] = field.text(); break;
        case 7: main_graph = field.bytes(); break;
        case 8: read_opset(field.bytes(), model.opsets); break;
        case 14: model.metadata.emplace(read_entry(field.bytes())); break;
        case 25: function(field.bytes(), model); break;
        default: break;
      }
    }
    if (!main_graph && model.functions.empty()) malformed();
    model.graph = graph(main_graph.value_or(""), 0);
    for (Fields field(main_graph.value_or("")); field.next();) {
      if (field.number() == 2) model.about["graph_name"] = field.text();
      if (field.number() == 10) model.about["graph_description"] = field.text();
    }
    model.unsupported = std::move(unsupported);
    return model;
  }

  std::pair<NamedTensor, const NarrowType*> tensor(std::string_view message) {
    TensorProto proto;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: field.append_to(proto.shape); break;
        case 2: proto.type = field.integer(); break;
        case 4: proto.pieces.push_back(field.packed(Wire::fixed32)); break;
        case 5:
        case 7:
        case 11: field.append_to(proto.integers); break;
        case 8: proto.name = field.text(); break;
        case 9: proto.pieces = {field.bytes()}; break;
        case 10: proto.pieces.push_back(field.packed(Wire::fixed64)); break;
        case 13: proto.external.insert(read_entry(field.bytes())); break;
        case 14: proto.is_external = field.integer() == 1; break;
        default: break;
      }
    }
    if (proto.type <= 0) fail(Code::InvalidModel, "tensor \"{}\" has no element type", proto.name);
    const std::optional<ElementType> type = element_type(proto.type);
    if (!type) return {{proto.name, Tensor()}, nullptr};
    return {{proto.name, data_.load(proto, *type)}, type->narrow};
  }

 private:
  // Steps to a field that may become an object of its own.
  bool next_entry(Fields& field) {
    if (++entries_ > limits::kEntries)
      fail(Code::Unsupported, "it has more than {} names, axes and other entries",
           limits::kEntries);
    return field.next();
  }

  std::vector<Declaration::Size> shape(std::string_view message) {
    std::vector<Declaration::Size> sizes;
    for (Fields axis(message); next_entry(axis);) {
      if (axis.number() != 1) continue;
      Declaration::Size& size = sizes.emplace_back();
      for (Fields field(axis.bytes()); field.next();) {
        if (field.number() == 1) size.value = field.integer();
        if (field.number() == 2) size.name = field.text();
        if (field.number() == 3) size.denotation = field.text();
      }
    }
    return sizes;
  }

  std::optional<ElementType> element_type(int64_t number) {
    const std::optional<ElementType> type = find_element_type(number);
    if (!type && number != 0) unsupported.insert(describe_foreign_type(number));
    return type;
  }

  // An optional counts as its element.
  static std::string_view without_optional(std::string_view type) {
    for (Fields kind(type); kind.next();)
      if (kind.number() == 9)
        for (Fields field(kind.bytes()); field.next();)
          if (field.number() == 1) return field.bytes();
    return type;
  }

  std::optional<ElementType> type(std::string_view message, int depth, Declaration& declaration) {
    std::optional<ElementType> element;
    for (Fields kind(without_optional(message)); kind.next();) {
      switch (kind.number()) {
        case 1:
          for (Fields field(kind.bytes()); field.next();) {
            if (field.number() == 1) element = element_type(field.integer());
            if (field.number() == 2) declaration.shape = shape(field.bytes());
          }
          break;
        case 4:
          if (depth == 0) unsupported.insert("a sequence as the model's input or output");
          break;
        case 5: unsupported.insert("map values"); break;
        case 8: unsupported.insert("sparse tensors"); break;
        default: break;
      }
    }
    return element;
  }

  std::pair<Declaration, const NarrowType*> declaration(std::string_view message, int depth) {
    Declaration declaration;
    std::optional<ElementType> element;
    for (Fields field(message); field.next();) {
      if (field.number() == 1) declaration.name = field.text();
      if (field.number() == 2) element = type(field.bytes(), depth, declaration);
    }
    if (element) declaration.dtype = element->dtype;
    return {declaration, element ? element->narrow : nullptr};
  }

  void attribute(std::string_view message, int depth, Attributes& attributes) {
    constexpr int64_t kFloat = 1;
    constexpr int64_t kInteger = 2;
    constexpr int64_t kString = 3;
    std::string name;
    int64_t kind = 0;
    Attribute value;
    for (Fields field(message); next_entry(field);) {
      switch (field.number()) {
        case 1: name = field.text(); break;
        case 2:
        case 7: field.append_to(value.reals); break;
        case 3:
        case 8: field.append_to(value.integers); break;
        case 4:
        case 9: value.texts.push_back(field.text()); break;
        case 5: {
          const auto [named, narrow] = tensor(field.bytes());
          value.tensor = named.tensor;
          value.narrow = narrow;
          break;
        }
        case 6: value.graph = std::make_shared<GraphProto>(graph(field.bytes(), depth + 1)); break;
        case 20: kind = field.integer(); break;
        case 21: value.reference = field.text(); break;
        case 22: unsupported.insert("sparse tensors"); break;
        default: break;
      }
    }
    // A proto3 writer leaves out a value that is zero or empty.
    if (kind == kFloat && value.reals.empty()) value.reals = {0};
    if (kind == kInteger && value.integers.empty()) value.integers = {0};
    if (kind == kString && value.texts.empty()) value.texts = {""};
    attributes[name] = std::make_shared<Attribute>(std::move(value));
  }

  NodeProto node(std::string_view message, int depth) {
    if (++nodes_ > limits::kNodes)
      fail(Code::Unsupported, "it has more than {} nodes", limits::kNodes);
    NodeProto node;
    for (Fields field(message); next_entry(field);) {
      switch (field.number()) {
        case 1: node.inputs.push_back(field.text()); break;
        case 2: node.outputs.push_back(field.text()); break;
        case 3: node.name = field.text(); break;
        case 4: node.callee.name = field.text(); break;
        case 5: attribute(field.bytes(), depth, node.attributes); break;
        case 7: node.callee.domain = domain_named(field.bytes()); break;
        case 8: node.callee.overload = field.text(); break;
        default: break;
      }
    }
    return node;
  }

  GraphProto graph(std::string_view message, int depth) {
    if (depth > limits::kNesting)
      fail(Code::Unsupported, "subgraphs are nested more than {} deep", limits::kNesting);
    GraphProto graph;
    const auto add = [&](auto& list, auto typed) {
      if (typed.second) graph.narrow_types[typed.first.name] = typed.second;
      list.push_back(std::move(typed.first));
    };
    for (Fields field(message); next_entry(field);) {
      switch (field.number()) {
        case 1: graph.nodes.push_back(node(field.bytes(), depth)); break;
        case 5: add(graph.initializers, tensor(field.bytes())); break;
        case 11: add(graph.inputs, declaration(field.bytes(), depth)); break;
        case 12: graph.outputs.push_back(declaration(field.bytes(), depth).first); break;
        case 15: fail(Code::Unsupported, "it has sparse initializers");
        default: break;
      }
    }
    return graph;
  }

  void function(std::string_view message, ModelProto& model) {
    Callee callee;
    FunctionProto function;
    for (Fields field(message); next_entry(field);) {
      switch (field.number()) {
        case 1: callee.name = field.text(); break;
        case 4: function.graph.inputs.push_back({field.text()}); break;
        case 5: function.graph.outputs.push_back({field.text()}); break;
        case 7: function.graph.nodes.push_back(node(field.bytes(), 0)); break;
        case 9: read_opset(field.bytes(), function.opsets); break;
        case 10: callee.domain = domain_named(field.bytes()); break;
        case 11: attribute(field.bytes(), 0, function.defaults); break;
        case 13: callee.overload = field.text(); break;
        default: break;
      }
    }
    if (!model.functions.emplace(callee, std::move(function)).second)
      fail(Code::InvalidModel, "function \"{}\" is defined twice", callee.name);
  }

  TensorData data_;
  int64_t nodes_ = 0;
  int64_t entries_ = 0;
};

}  // namespace

ModelProto parse_model(ModelSource& source) {
  try {
    return Parser(source).model(source.graph_file().text());
  } catch (const protozero::exception&) {
    malformed();
  }
}

NamedTensor parse_tensor(ModelSource& source) {
  try {
    Parser parser(source);
    NamedTensor tensor = parser.tensor(source.graph_file().text()).first;
    if (!parser.unsupported.empty())
      fail(Code::InvalidModel, "no input can have {}", join(parser.unsupported));
    return tensor;
  } catch (const protozero::exception&) {
    malformed();
  }
}

}  // namespace keel::core::onnx
