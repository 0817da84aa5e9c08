#include <algorithm>
#include <ranges>

#include "vision/model/intake.h"
#include "vision/model/labels.h"
#include "vision/pipelines/pipeline.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

// The last operator that computes anything.
std::string last_operator(const Network& network) {
  for (const auto& [name, type] : std::views::reverse(network.nodes))
    if (!mentions(type, {"reshape", "squeeze", "flatten", "identity", "cast", "shape", "constant",
                         "quantize", "[cost]"}))
      return lower_case(type);
  return "";
}

// 0 unless each image gets one list of numbers.
int64_t class_count(const Port& output) {
  const Shape sizes(output.shape.begin() + (output.shape.size() > 1 ? 1 : 0), output.shape.end());
  const bool is_list = std::ranges::count_if(sizes, [](int64_t size) { return size > 1; }) <= 1;
  return output.is_float() && is_list && !sizes.empty()
             ? std::max<int64_t>(std::ranges::max(sizes), 0)
             : 0;
}

struct ClassifierState : Pipeline::State {
  ClassifierState(const std::string& path, const Settings& settings) : State(settings) {
    const Network network = load(path);
    const auto layout = network.inputs.size() == 1 ? Layout::of(network.inputs[0]) : std::nullopt;
    const int64_t classes = class_count(network.outputs.front());
    if (!layout || classes == 0)
      network.refuse("is no classifier, which takes an image and gives a score for each class");
    labels.emplace(network, choices).fit(classes);

    const std::string last = last_operator(network);
    const bool is_finished = last == "softmax" || last == "sigmoid" || last.starts_with("[softmax");
    choices.default_to({{"top", "5"}, {"scores", is_finished ? "probabilities" : "logits"}});
    choices.guess({{"size", "224"},
                   {"resize", "cover"},
                   {"filter", "bilinear"},
                   {"mean", layout->channels == 1 ? "0" : "0.485,0.456,0.406"},
                   {"std", layout->channels == 1 ? "1" : "0.229,0.224,0.225"}});
    if (!choices.is_given("resize")) choices.guess({{"crop", "0.875"}});
    intake.emplace(choices, *layout);

    Graph graph;
    const Value result =
        graph.call(network.model, {layout->to_model(intake->add_to(graph, "image"))})[0];
    Value scores = slice(reshape(cast(result, KEEL_FLOAT32), {-1}), 0, 0, classes);
    const std::string kind = choices.one_of("scores", {"logits", "independent", "probabilities"});
    if (kind != "probabilities")
      scores = op(kind == "independent" || classes == 1 ? "Sigmoid" : "Softmax", {scores});
    const int64_t top = std::min(choices.whole_number("top", 1, 1 << 20), classes);
    for (const Value& output : graph.node("TopK", {scores, graph.integers({top})}, {}, 2))
      graph.output(output);
    runner.start(graph.finish(), choices,
                 [&](const Tensor& image, const Tensor&) { return feed(image); });
  }

  Tensors feed(const Tensor& image) {
    Tensors inputs;
    intake->feed(image, runner, inputs);
    return inputs;
  }

  std::optional<Labels> labels;
  std::optional<Intake> intake;
};

}  // namespace

Classifier::Classifier(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<ClassifierState>(model, settings)) {}

std::vector<Class> Classifier::operator()(const Tensor& image) {
  auto& own = static_cast<ClassifierState&>(state());
  const Tensors outputs = own.runner.run(own.feed(image));
  std::vector<Class> classes;
  for (const int64_t index : outputs[1].data<int64_t>())
    classes.push_back({index, (*own.labels)[index], outputs[0].data<float>()[classes.size()]});
  return classes;
}

}  // namespace keel::vision
