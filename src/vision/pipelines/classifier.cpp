#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "vision/model/configuration.h"
#include "vision/model/labels.h"
#include "vision/pipelines/one_image.h"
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

bool is_named_logits(const Port& port) { return mentions(port.name, {"logits"}); }

// Features have the shape of scores, and only their names tell them apart.
size_t scores_output(const Network& network, const Choices& choices) {
  const auto is_list = [](const Port& port) { return class_count(port) > 0; };
  const auto is_features = [](const Port& port) {
    return mentions(port.name, {"hidden_state", "pooler_output", "embed", "feature"});
  };
  const auto found = network.find_output(
      {[&](const Port& port) { return is_list(port) && is_named_logits(port); },
       [&](const Port& port) { return is_list(port) && !is_features(port); }, is_list});
  if (!found || network.inputs.size() != 1 || !Layout::of(network.inputs[0]))
    network.refuse("is no classifier, which takes an image and gives a score for each class");
  if (is_features(network.outputs[*found]) && !choices.is_given("scores"))
    network.refuse("seems to give features, not a score for each class; --scores says otherwise");
  return *found;
}

void read_kind_of_scores(const Network& network, const Port& output, Choices& choices) {
  const std::string last = last_operator(network);
  const bool is_finished = last == "softmax" || last == "sigmoid" || last.starts_with("[softmax");
  // Of several outputs, the last operator may give another.
  if (is_finished && network.outputs.size() == 1) choices.know({{"scores", "probabilities"}});
  if (const Field problem = attached_json(network, "config.json")["problem_type"];
      problem && problem.text() == "multi_label_classification")
    choices.know({{"scores", "independent"}});
  if (is_named_logits(output)) choices.know({{"scores", "logits"}});
  choices.guess({{"scores", is_finished ? "probabilities" : "logits"}});
}

constexpr float kRoundingError = 0.01F;

bool are_probabilities(const std::vector<float>& scores) {
  return std::ranges::all_of(scores, [](float x) { return x >= 0 && x <= 1 + kRoundingError; });
}

bool is_distribution(const std::vector<float>& scores) {
  return scores.size() > 1 && are_probabilities(scores) &&
         std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < kRoundingError;
}

void apply_softmax(std::vector<float>& scores) {
  const float largest = std::ranges::max(scores);
  double total = 0;
  for (float& score : scores) total += score = std::exp(score - largest);
  for (float& score : scores) score = static_cast<float>(score / total);
}

struct ClassifierState : OneImage {
  ClassifierState(const std::string& path, const Settings& settings,
                  const std::optional<Budget>& budget)
      : OneImage(settings, budget) {
    const Network network = load(path);
    choices.require_settled();
    const size_t output = scores_output(network, choices);
    const Layout layout = *Layout::of(network.inputs[0]);
    classes = class_count(network.outputs[output]);
    images = std::max<int64_t>(layout.batch, 1);
    labels.emplace(network, choices).fit(classes);

    read_kind_of_scores(network, network.outputs[output], choices);
    kind = choices.one_of("scores", {"logits", "independent", "probabilities"});
    awaits_kind = choices.is_assumed("scores") && kind == "logits";
    choices.default_to({{"top", "5"}});
    top = std::min(choices.whole_number("top", 1, 1 << 20), classes);
    if (network.is_darknet) choices.know({{"resize", "cover"}});
    guess_imagenet(layout);
    start(network, layout,
          [&](const Values& outputs) { return cast(outputs[output], KEEL_FLOAT32); });
  }

  std::vector<float> raw_scores(const Image& image) {
    const Tensor output = run(image);
    const std::span<const float> all = output.data<float>();
    if (std::ssize(all) != images * classes)
      fail(KEEL_UNSUPPORTED,
           "the model is no classifier: it gives {} numbers for an image, and not one list of {}",
           std::ssize(all) / images, classes);
    if (std::ranges::any_of(all, [](float score) { return std::isnan(score); }))
      fail(KEEL_UNSUPPORTED, "the model gives a score that is not a number");
    return {all.begin(), all.begin() + classes};
  }

  std::vector<float> probabilities(const Image& image) {
    std::vector<float> scores = raw_scores(image);
    // A softmax need not be the last operator, or be written as one. Logits may add up to 1 by
    // chance, but not for two images.
    if (awaits_kind && std::exchange(awaits_kind, false) && is_distribution(scores) &&
        is_distribution(raw_scores(grey_image(size_of_image(image)))))
      choices.assume("scores", kind = "probabilities");
    if (kind == "probabilities") {
      if (choices.is_assumed("scores") && !are_probabilities(scores))
        fail(KEEL_UNSUPPORTED,
             "the model's scores are read as probabilities, but are not all from 0 to 1; give "
             "--scores");
    } else if (kind == "independent" || classes == 1) {
      for (float& score : scores) score = 1 / (1 + std::exp(-score));
    } else {
      apply_softmax(scores);
    }
    return scores;
  }

  std::optional<Labels> labels;
  int64_t classes = 0;
  int64_t images = 1;  // One image fills a fixed batch.
  int64_t top = 0;
  std::string kind;
  bool awaits_kind = false;
};

}  // namespace

Classifier::Classifier(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<ClassifierState>(model, settings, std::nullopt)) {}

Classifier::Classifier(const std::string& model, const Settings& settings, const Budget& budget)
    : Pipeline(std::make_unique<ClassifierState>(model, settings, budget)) {}

std::vector<Class> Classifier::operator()(const Tensor& image) { return (*this)(Image(image)); }

std::vector<Class> Classifier::operator()(const Image& image) {
  auto& own = static_cast<ClassifierState&>(state());
  const std::vector<float> scores = own.probabilities(image);
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + own.top, {},
                            [&](int64_t index) { return std::pair(-scores[index], index); });
  std::vector<Class> classes;
  for (const int64_t index : std::span(order).first(own.top))
    classes.push_back({index, (*own.labels)[index], scores[index]});
  return classes;
}

}  // namespace keel::vision
