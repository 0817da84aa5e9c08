#include "support/models.h"

#include "support/onnx_writer.h"

namespace keel::support {
namespace {

OnnxGraph from_x(const Integers& shape) {
  return OnnxGraph().input("x", Element::Float, shape).output("y");
}

}  // namespace

std::string picked_features() {
  return from_x({1, 3, -1, -1})
      .input("picks", Element::Int64, {-1})
      .weights("w", {4, 3, 3, 3})
      .node("Conv", {"x", "w"}, "sums", {{"pads", Integers{1, 1, 1, 1}}})
      .node("Relu", {"sums"}, "features")
      .node("Gather", {"features", "picks"}, "y", {{"axis", 1}})
      .model();
}

std::string negating_loop() {
  OnnxGraph body;
  body.input("trip", Element::Int64, {})
      .input("goes_on", Element::Bool, {})
      .input("before", Element::Float, {-1})
      .node("Neg", {"before"}, "after")
      .output("goes_on")
      .output("after");
  return from_x({-1})
      .input("trips", Element::Int64, {})
      .node("Loop", {"trips", "", "x"}, "y", {{"body", &body}})
      .model();
}

std::string reshaped_negation() {
  return from_x({-1})
      .input("to", Element::Int64, {2})
      .node("Neg", {"x"}, "negated")
      .node("Reshape", {"negated", "to"}, "y")
      .model();
}

std::string chain(int length) {
  OnnxGraph graph = from_x({-1}).weights("w", {1});
  const auto name = [&](int i) { return i == 0 ? "x" : i == length ? "y" : std::to_string(i); };
  for (int i = 0; i < length; ++i) graph.node("Add", {name(i), "w"}, name(i + 1));
  return graph.model();
}

std::string nested_branches(int depth) {
  const OnnxGraph otherwise = OnnxGraph().node("Identity", {"x"}, "same").output("same");
  OnnxGraph inner = OnnxGraph().node("Neg", {"x"}, "0").output("0");
  for (int level = 1; level <= depth; ++level) {
    const std::string result = level == depth ? "y" : std::to_string(level);
    OnnxGraph outer =
        level == depth ? from_x({-1}).input("c", Element::Bool, {}) : OnnxGraph().output(result);
    inner = outer.node("If", {"c"}, result, {{"then_branch", &inner}, {"else_branch", &otherwise}});
  }
  return inner.model();
}

std::string matrix_square() {
  return from_x({1, 1, -1, -1}).node("MatMul", {"x", "x"}, "y").model();
}

std::string wide_pool(int window) {
  return from_x({1, 1, -1, -1})
      .node("MaxPool", {"x"}, "y", {{"kernel_shape", Integers{window, window}}})
      .model();
}

}  // namespace keel::support
