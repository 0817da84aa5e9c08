// Writes the ONNX graph that goes around a user's model, so that both are optimised as one.
#pragma once

#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "keel/keel.hpp"

namespace keel::vision {

class Graph;

// A null one is an input that is left out.
struct Value {
  Graph* graph = nullptr;
  std::string name;
};
using Values = std::vector<Value>;

struct Attribute {
  std::string name;
  std::variant<int64_t, Shape, std::string, float> value;
};
using Attributes = std::vector<Attribute>;

// At opset 17.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // A negative size is left open.
  Value input(const std::string& name, keel_dtype dtype, const Shape& shape);
  void output(const Value& value);

  Value floats(const std::vector<float>& elements, const Shape& shape);
  Value floats(const std::vector<float>& list) { return floats(list, {std::ssize(list)}); }
  Value number(double value) { return floats({static_cast<float>(value)}, {}); }
  Value integers(const Shape& elements, const Shape& shape);
  Value integers(const Shape& list) { return integers(list, {std::ssize(list)}); }

  Values node(const std::string& op, const Values& inputs, const Attributes& attributes,
              size_t outputs);
  // The model's outputs, and then the results of `nodes`.
  Values call(const Model& model, const Values& inputs, bool resizes = false,
              const Shape& nodes = {});

  // Makes all that has been written the graph of one image in a batch of `count`. The inputs, and
  // the `results` that it gives back, then have their images end to end along the first axis, a
  // scalar's as a vector. No other value stays valid.
  Values stack(const Values& results, int64_t count);

  Model finish() const;

 private:
  Value constant(keel_dtype dtype, const Shape& shape, std::string_view bytes);

  std::string bytes_;
  std::vector<std::tuple<std::string, keel_dtype, Shape>> inputs_;
  std::vector<Model> callees_;
  int64_t names_ = 0;
};

// Slice takes this for the end of any axis.
constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

// A node of one output. Its first input is not null.
Value op(const std::string& name, const Values& inputs, const Attributes& attributes = {});
Value cast(const Value& x, keel_dtype dtype);
Value reshape(const Value& x, const Shape& shape);
Value transpose(const Value& x, const Shape& order);
Value slice(const Value& x, int64_t axis, int64_t begin, int64_t end);
Value concat(const Values& parts, int64_t axis);
Value gather(const Value& x, const Value& indices, int64_t axis = 0);
Value unsqueeze(const Value& x, const Shape& axes);
Value sum(const Value& x, int64_t axis);
// The sizes of the axes in [begin, end).
Value sizes_of(const Value& x, int64_t begin, int64_t end);
// To the nearest whole number from 0 to `most`.
Value rounded(const Value& x, double most);

inline Value operator+(const Value& a, const Value& b) { return op("Add", {a, b}); }
inline Value operator-(const Value& a, const Value& b) { return op("Sub", {a, b}); }
inline Value operator*(const Value& a, const Value& b) { return op("Mul", {a, b}); }
inline Value operator/(const Value& a, const Value& b) { return op("Div", {a, b}); }
inline Value operator+(const Value& a, double b) { return a + a.graph->number(b); }
inline Value operator*(const Value& a, double b) { return a * a.graph->number(b); }
inline Value operator/(const Value& a, double b) { return a / a.graph->number(b); }

}  // namespace keel::vision
