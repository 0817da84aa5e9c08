#include <algorithm>
#include <cmath>

#include "vision/model/intake.h"
#include "vision/model/labels.h"
#include "vision/pipelines/heads.h"
#include "vision/pipelines/pipeline.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

// What a detector takes beside its image, given the size of that: [height, width].
Value side_input(const Network& network, const Port& port, const Value& size) {
  Graph& graph = *size.graph;
  if (port.shape.size() == 2 && port.from_end(0) == 2) {
    if (mentions(port.name, {"scale"})) return graph.floats({1, 1}, {1, 2});
    const bool is_width_first = mentions(port.name, {"orig_target"});
    return reshape(is_width_first ? gather(size, graph.integers({1, 0})) : size, {1, 2});
  }
  if (port.shape.size() != 3 || !mentions(port.name, {"mask"}))
    network.refuse(format("has an input, \"{}\", that Keel cannot fill", port.name));
  const Value mask =
      port.from_end(0) > 0 ? graph.integers({port.from_end(1), port.from_end(0)}) : size;
  return op("Expand", {graph.number(1), concat({graph.integers({1}), mask}, 0)});
}

struct Limits {
  double threshold;
  double overlap;
  int64_t count;
};

// Sorting every score would take longer than many a model does.
Candidates shortlist(const Candidates& dense, const Limits& limits) {
  Graph& graph = *dense.boxes.graph;
  const int64_t room = limits.count * (limits.threshold < 0.05 ? 64 : 16);
  const Value all = reshape(dense.scores, {-1});
  const Value passing =
      op("Where", {op("Greater", {all, graph.number(limits.threshold)}), all, graph.number(0)});
  const Values best = graph.node(
      "TopK", {passing, op("Min", {sizes_of(all, 0, 1), graph.integers({room})})}, {}, 2);
  const Value classes = sizes_of(dense.scores, 1, 2);
  return {gather(dense.boxes, best[1] / classes), best[0], op("Mod", {best[1], classes})};
}

// Greedily, and within each class: each is moved to its own cell of a grid.
Candidates suppress(const Candidates& listed, const Value& extent, const Limits& limits) {
  Graph& graph = *listed.boxes.graph;
  const Value width = graph.integers({16});
  const Value column = unsqueeze(op("Mod", {listed.classes, width}), {1});
  const Value row = unsqueeze(listed.classes / width, {1});
  const Value inside = op("Min", {op("Max", {listed.boxes, extent * -3.0}), extent * 4.0});
  const Value apart =
      inside + cast(concat({column, row, column, row}, 1), KEEL_FLOAT32) * extent * 8.0;
  const Value chosen =
      op("NonMaxSuppression",
         {unsqueeze(apart, {0}), unsqueeze(listed.scores, {0, 1}), graph.integers({limits.count}),
          graph.number(limits.overlap), graph.number(limits.threshold)});
  const Value kept = gather(chosen, graph.integers({2}, {}), 1);
  return {gather(listed.boxes, kept), gather(listed.scores, kept), gather(listed.classes, kept)};
}

struct DetectorState : Pipeline::State {
  DetectorState(const std::string& path, const Settings& settings) : State(settings) {
    const Network network = load(path);
    const auto image = std::ranges::find_if(network.inputs, [](const Port& port) {
      return Layout::of(port) && !mentions(port.name, {"mask"});
    });
    if (image == network.inputs.end()) network.refuse("takes no image");
    const Layout layout = *Layout::of(*image);
    labels.emplace(network, choices);
    const Head& head = choose_head(network, std::ssize(labels->names()), choices);
    intake.emplace(choices, layout);
    choices.default_to({{"threshold", "0.25"}, {"iou", "0.45"}, {"max-boxes", "300"}});
    limits = {choices.number("threshold", 0, 1), choices.number("iou", 0, 1),
              choices.whole_number("max-boxes", 1, 1 << 20)};

    Graph graph;
    const Value pixels = intake->add_to(graph, "image");
    const Value size = sizes_of(pixels, 2, 4);
    Values inputs;
    for (const Port& port : network.inputs)
      inputs.push_back(&port == &*image ? layout.to_model(pixels)
                                        : cast(side_input(network, port, size), port.dtype));
    HeadContext context{network, graph.call(network.model, inputs),
                        cast(gather(size, graph.integers({1, 0, 1, 0})), KEEL_FLOAT32),
                        intake->size(), std::ssize(labels->names())};
    Candidates found = head.decode(context);
    const bool is_dense = !found.classes.graph;
    found = is_dense ? shortlist(found, limits)
                     : Candidates{found.boxes, found.scores, cast(found.classes, KEEL_INT64)};
    if (is_dense || choices.is_given("iou")) found = suppress(found, context.extent, limits);
    for (const Value& output : {found.boxes, found.scores, found.classes}) graph.output(output);

    if (context.classes == 0 || context.classes == 80 || context.classes == 91)
      labels->guess_coco(choices);
    labels->fit(context.classes, head.counts_from_one);
    runner.start(graph.finish(), choices, [&](const Tensor& sample, const Tensor&) {
      Tensors feed;
      intake->feed(sample, runner, feed);
      return feed;
    });
  }

  std::optional<Labels> labels;
  std::optional<Intake> intake;
  Limits limits{};
};

}  // namespace

Detector::Detector(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<DetectorState>(model, settings)) {}

std::vector<std::string> Detector::labels() const {
  return static_cast<DetectorState&>(state()).labels->names();
}

std::vector<Detection> Detector::operator()(const Tensor& image) {
  auto& own = static_cast<DetectorState&>(state());
  Tensors inputs;
  const Framing framing = own.intake->feed(image, own.runner, inputs);
  const Tensors outputs = own.runner.run(inputs);
  const std::span<const float> boxes = outputs[0].data<float>();
  const std::span<const float> scores = outputs[1].data<float>();
  const std::span<const int64_t> classes = outputs[2].data<int64_t>();
  if (boxes.size() != 4 * scores.size() || classes.size() != scores.size())
    fail(KEEL_UNSUPPORTED, "the model gives {} boxes, {} scores and {} classes; is --head right?",
         boxes.size() / 4, scores.size(), classes.size());

  std::vector<Detection> detections;
  for (size_t i = 0; i < scores.size(); ++i) {
    const float* box = &boxes[4 * i];
    if (scores[i] > static_cast<float>(own.limits.threshold) &&
        std::isfinite(scores[i] + box[0] + box[1] + box[2] + box[3]))
      detections.push_back({classes[i],
                            (*own.labels)[classes[i]],
                            scores[i],
                            {framing.x_of(box[0]), framing.y_of(box[1]), framing.x_of(box[2]),
                             framing.y_of(box[3])}});
  }
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  detections.resize(std::min<size_t>(detections.size(), own.limits.count));
  return detections;
}

}  // namespace keel::vision
