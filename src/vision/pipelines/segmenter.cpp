#include "vision/model/labels.h"
#include "vision/model/ultralytics.h"
#include "vision/pipelines/image_maps.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

struct SegmenterState : ImageMap {
  SegmenterState(const std::string& path, const Settings& settings,
                 const std::optional<Budget>& budget)
      : ImageMap(settings, budget) {
    const Network network = load(path);
    choices.require_settled();
    if (const auto model = Ultralytics::of(network); model && model->task != "semantic")
      network.refuse(
          format("is for the task \"{}\"; `keel detect` gives the masks of objects", model->task));
    const Layout layout = layout_of(network);
    const Grid grid = find_grid(network, layout, {"logits", "alpha", "mask", "matte"});
    const Port& port = network.outputs[grid.output];
    const bool has_numbers = !port.is_float() && grid.channels == 1;
    if (has_numbers || grid.channels > 1) {
      const int64_t classes = has_numbers ? 0 : grid.channels;
      labels.emplace(network, choices).fit(classes);
      if (classes == 2 && labels->names().empty()) choices.guess({{"classes", "1"}});
      chosen = labels->chosen(choices, classes);
    }
    gives_matte = !labels || !chosen.empty();
    read_geometry(layout);

    start(network, layout, [&](const Values& outputs) {
      const Value planes = planes_of(network, grid, outputs);
      if (gives_matte)
        return at_pixels(has_numbers ? is_chosen(planes) : opacity(planes, port, grid.channels),
                         "bilinear");
      return cast(has_numbers
                      ? at_pixels(planes, "nearest")
                      : op("ArgMax", {at_pixels(planes, "bilinear")}, {{"axis", int64_t{1}}}),
                  KEEL_INT32);
    });
  }

  Value is_chosen(const Value& numbers) const {
    Values matches;
    for (const int64_t index : chosen)
      matches.push_back(cast(
          op("Equal", {numbers, numbers.graph->number(static_cast<double>(index))}), KEEL_FLOAT32));
    return op("Sum", matches);
  }

  // The probability of the one class, or of any that is chosen.
  Value opacity(const Value& scores, const Port& port, int64_t channels) {
    Graph& graph = *scores.graph;
    if (mentions(port.name, {"logits"})) choices.know({{"scores", "logits"}});
    choices.guess({{"scores", "auto"}});
    const std::string kind = choices.one_of("scores", {"auto", "logits", "probabilities"});
    Value shares = kind == "probabilities" ? scores
                   : channels == 1         ? op("Sigmoid", {scores})
                                           : op("Softmax", {scores}, {{"axis", int64_t{1}}});
    // Logits of a whole image do not all lie between 0 and 1.
    if (kind == "auto") {
      constexpr double kRoundingError = 0.01;
      const Value farthest = op("ReduceMax", {op("Abs", {scores + -0.5})});
      shares =
          op("Where", {op("Less", {farthest, graph.number(0.5 + kRoundingError)}), scores, shares});
    }
    if (channels > 1)
      shares = unsqueeze(
          sum(gather(shares, graph.integers(Shape(chosen.begin(), chosen.end())), 1), 1), {1});
    return op("Clip", {shares, graph.number(0), graph.number(1)});
  }

  std::optional<Labels> labels;  // Unless the model has one channel of scores.
  std::set<int64_t> chosen;
  bool gives_matte = false;
};

}  // namespace

Segmenter::Segmenter(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<SegmenterState>(model, settings, std::nullopt)) {}

Segmenter::Segmenter(const std::string& model, const Settings& settings, const Budget& budget)
    : Pipeline(std::make_unique<SegmenterState>(model, settings, budget)) {}

Tensor Segmenter::operator()(const Image& image) {
  return static_cast<SegmenterState&>(state()).map_of(image);
}

bool Segmenter::gives_matte() const { return static_cast<SegmenterState&>(state()).gives_matte; }

std::vector<std::string> Segmenter::labels() const {
  const std::optional<Labels>& labels = static_cast<SegmenterState&>(state()).labels;
  return labels ? labels->names() : std::vector<std::string>();
}

}  // namespace keel::vision
