#include <algorithm>
#include <cmath>

#include "vision/model/field.h"
#include "vision/model/intake.h"
#include "vision/model/labels.h"
#include "vision/pipelines/fitting_sizes.h"
#include "vision/pipelines/head_choice.h"
#include "vision/pipelines/pipeline.h"
#include "vision/pipelines/suppression.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr double kUsualThreshold = 0.25;

// What a detector takes beside its image.
Value side_input(const Network& network, const Port& port, const Intake::Input& image) {
  Graph& graph = *image.pixels.graph;
  if (port.shape.size() == 2 && port.from_end(0) == 2) {
    if (mentions(port.name, {"scale"})) return graph.floats({1, 1}, {1, 2});
    const Value size = sizes_of(image.pixels, 2, 4);
    const bool is_width_first = mentions(port.name, {"orig_target"});
    return reshape(is_width_first ? gather(size, graph.integers({1, 0})) : size, {1, 2});
  }
  if (port.shape.size() != 3 || !mentions(port.name, {"mask"}))
    network.refuse(format("has an input, \"{}\", that Keel cannot fill", port.name));
  Value mask = unsqueeze(image.mask, {0});
  if (port.from_end(0) <= 0) return mask;
  return op("Resize", {mask, {}, {}, graph.integers({1, port.from_end(1), port.from_end(0)})},
            {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
}

// Only the boxes that have a score above the threshold leave the device. So does one with a NaN.
Proposals passing(const Proposals& all, const Value& threshold) {
  const Value best = op("ReduceMax", {all.scores}, {{"axes", Shape{1}}, {"keepdims", int64_t{0}}});
  const Value rows =
      reshape(op("NonZero", {op("Not", {op("LessOrEqual", {best, threshold})})}), {-1});
  return {gather(all.boxes, rows), gather(all.scores, rows), {}};
}

// The outputs of one run.
struct Findings {
  std::vector<Corners> boxes;
  std::vector<Candidate> candidates;
};

// Whether the boxes are in pixels, by a vote. Null if it is a tie. A box's score weighs its vote,
// but only up to the usual threshold, so that one confident box cannot outvote the others.
std::optional<bool> are_in_pixels(const Findings& found) {
  constexpr float kLargestShare = 2;
  constexpr double kLeastWeight = 1e-9;
  std::vector<double> weights(found.boxes.size());
  for (const auto& [score, box, category] : found.candidates)
    weights[box] = std::max(weights[box], std::clamp<double>(score, kLeastWeight, kUsualThreshold));
  double lead = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const auto [least, largest] = std::minmax(found.boxes[i][2], found.boxes[i][3]);
    if (least > kLargestShare) lead += weights[i];
    if (largest > 0 && largest <= kLargestShare) lead -= weights[i];
  }
  return lead == 0 ? std::nullopt : std::optional(lead > 0);
}

struct DetectorState : Pipeline::State {
  DetectorState(const std::string& path, const Settings& settings,
                const std::optional<Budget>& budget)
      : State(settings, budget) {
    const Network network = load(path);
    choices.require_settled();
    const auto image = std::ranges::find_if(network.inputs, [](const Port& port) {
      return Layout::of(port) && !mentions(port.name, {"mask"});
    });
    if (image == network.inputs.end()) network.refuse("takes no image");
    const Layout layout = *Layout::of(*image);
    labels.emplace(network, choices);
    head = &choose_head(network, std::ssize(labels->names()), choices);
    read_settings(network);

    const auto call = [&](const Intake::Input& input) {
      Values inputs;
      for (const Port& port : network.inputs)
        inputs.push_back(&port == &*image ? layout.to_model(input.pixels)
                                          : cast(side_input(network, port, input), port.dtype));
      return input.pixels.graph->call(network.model, inputs);
    };
    // A YOLO is meant for one size, and takes the user's other shapes only if they are padded.
    if (!layout.size && choices.is_given("resize") &&
        is_among(*choices.find("resize"), {"fit", "shrink", "none"}))
      if (const int64_t step = fitting_multiple({640, 640}, layout.channels, call).value_or(1);
          step > 1)
        choices.guess({{"multiple", std::to_string(step)}});
    intake.emplace(choices, layout, geometry);

    Graph graph;
    HeadContext context{network, call(intake->add_to(graph, "image")), intake->size()};
    add_outputs(graph, context);
    if (context.classes == 0 || context.classes == 80 || context.classes == 91)
      labels->guess_coco(choices);
    labels->fit(context.classes, head->has(Head::kCountsFromOne));

    try {
      runner.start(graph.finish(), choices, [&](const Tensor& sample, const Tensor&) {
        return feed(sample, threshold).first;
      });
    } catch (const Error&) {
      if (!layout.size && intake->size())
        require_fitting_size(*intake->size(), layout.channels, call);
      throw;
    }
  }

  void read_settings(const Network& network) {
    const char* usual_units = head->has(Head::kInShares) ? "shares" : "pixels";
    choices.default_to({{"threshold", format("{}", kUsualThreshold)},
                        {"iou", "0.45"},
                        {"max-boxes", "300"},
                        {"units", usual_units}});
    threshold = static_cast<float>(choices.number("threshold", 0, 1));
    const auto overlap = static_cast<float>(choices.number("iou", 0, 1));
    if (head->has(Head::kOverlaps) || choices.is_given("iou")) suppress.overlap = overlap;
    suppress.most = choices.whole_number("max-boxes", 1, 1 << 20);
    // The default limit is for the long tail under a low threshold, and must not cut a crowd short.
    suppress.certain = choices.is_given("max-boxes") ? INFINITY : kUsualThreshold;
    if (network.is_darknet && !network.says("diou_power").empty())
      suppress.distance_power =
          static_cast<float>(Field::parse(network.says("diou_power"), network.file).number());
    is_in_pixels = choices.one_of("units", {"pixels", "shares"}) == "pixels";
    awaits_units = head->has(Head::kUnitsVary) && !choices.is_settled("units");
    is_checked = !network.is_darknet;
  }

  // Boxes, scores, classes if the head lists them, and then each doubt.
  void add_outputs(Graph& graph, HeadContext& context) {
    const Value least = graph.input("threshold", KEEL_FLOAT32, {});
    Proposals found = head->decode(context);
    lists_classes = found.classes.graph != nullptr;
    if (head->has(Head::kOverlaps)) found = passing(found, least);
    graph.output(found.boxes);
    graph.output(found.scores);
    if (lists_classes) graph.output(found.classes);
    if (!choices.is_assumed("head")) return;
    for (const auto& [holds, reason] : context.doubts) {
      graph.output(cast(holds, KEEL_INT32));
      doubts.push_back(reason);
    }
  }

  std::pair<Tensors, Framing> feed(const Image& image, float least) {
    Tensors inputs;
    const Framing framing = intake->feed(image, runner, inputs);
    inputs.push_back(Tensor::zeros(KEEL_FLOAT32, {}));
    inputs.back().data<float>()[0] = least;
    return {inputs, framing};
  }

  [[noreturn]] void contradict(const std::string& reason) const {
    fail(KEEL_UNSUPPORTED,
         "the model's outputs are read as those of --head {}, but {}; give the right --head",
         head->name, reason);
  }

  Findings findings_in(const Tensors& outputs, float least) const {
    const std::span<const float> corners = outputs[0].data<float>();
    const std::span<const float> scores = outputs[1].data<float>();
    const std::span<const float> classes =
        lists_classes ? outputs[2].data<float>() : std::span<float>();
    const size_t count = corners.size() / 4;
    const size_t each = lists_classes ? 1 : outputs[1].shape().back();
    if (scores.size() != count * each || (lists_classes && classes.size() != count))
      contradict(format("its {} boxes do not each have a score and a class", count));

    Findings found{std::vector<Corners>(count), {}};
    for (uint32_t row = 0; row < count; ++row) {
      Corners& box = found.boxes[row];
      std::ranges::copy(corners.subspan(size_t{4} * row, 4), box.begin());
      const std::span<const float> own = scores.subspan(row * each, each);
      if (std::ranges::any_of(own, [](float score) { return std::isnan(score); }))
        fail(KEEL_UNSUPPORTED, "the model gives a score that is not a number");
      if (!std::isfinite(box[0] + box[1] + box[2] + box[3])) continue;
      const bool is_exclusive = head->has(Head::kBestClassOnly);
      const size_t first = is_exclusive ? std::ranges::max_element(own) - own.begin() : 0;
      for (size_t i = first; i < (is_exclusive ? first + 1 : each); ++i)
        if (own[i] > least)
          found.candidates.push_back(
              {own[i], row, lists_classes ? class_of(classes[row]) : static_cast<int64_t>(i)});
    }
    return found;
  }

  int64_t class_of(float number) const {
    constexpr float kMostClasses = 1 << 24;
    if (number != std::floor(number) || std::abs(number) > kMostClasses)
      contradict(format("it gives the class {}", number));
    return static_cast<int64_t>(number);
  }

  // From an image that shows nothing, so that no image of the user's decides for the others.
  void guess_units(Size size) {
    const Findings found =
        findings_in(runner.run(feed(grey_image(size), -INFINITY).first), -INFINITY);
    is_in_pixels = are_in_pixels(found).value_or(is_in_pixels);
    choices.assume("units", is_in_pixels ? "pixels" : "shares");
    awaits_units = false;
  }

  void check(const Tensors& outputs, const Findings& found) const {
    constexpr float kLargestScore = 1.01F;  // Quantisation may round a little past 1.
    const std::span signs = std::span(outputs).last(doubts.size());
    for (size_t i = 0; i < doubts.size(); ++i)
      if (signs[i].data<int32_t>()[0] != 0) contradict(doubts[i]);
    for (const Candidate& candidate : found.candidates) {
      if (candidate.score > kLargestScore)
        contradict(format("it gives a score of {}", candidate.score));
      if (lists_classes) labels->require_class(candidate.category);
    }
    if (!choices.is_settled("units") && are_in_pixels(found) == !is_in_pixels)
      fail(KEEL_UNSUPPORTED, "the model's boxes are read as {}, but do not look so; give --units",
           is_in_pixels ? "pixels" : "shares of the image");
  }

  std::vector<Detection> detect(const Image& image) {
    const auto [inputs, framing] = feed(image, threshold);
    const Tensors outputs = runner.run(inputs);
    Findings found = findings_in(outputs, threshold);
    if (awaits_units) guess_units(size_of_image(image));
    if (is_checked) check(outputs, found);

    const auto across = static_cast<float>(is_in_pixels ? 1 : framing.columns.target);
    const auto down = static_cast<float>(is_in_pixels ? 1 : framing.rows.target);
    const std::array extent{static_cast<float>(framing.columns.resized) / across,
                            static_cast<float>(framing.rows.resized) / down};
    std::vector<Detection> detections;
    for (const auto& [score, row, category] :
         suppress(std::move(found.candidates), found.boxes, extent)) {
      const Corners& box = found.boxes[row];
      detections.push_back({category,
                            (*labels)[category],
                            score,
                            {framing.x_of(box[0] * across), framing.y_of(box[1] * down),
                             framing.x_of(box[2] * across), framing.y_of(box[3] * down)}});
    }
    return detections;
  }

  std::optional<Labels> labels;
  std::optional<Intake> intake;
  const Head* head = nullptr;
  std::vector<const char*> doubts;
  Suppression suppress;
  float threshold = 0;
  bool lists_classes = false;
  bool is_in_pixels = true;
  bool awaits_units = false;  // Until the first run, on which an 8-bit precision may calibrate.
  bool is_checked = true;     // A Darknet model's form is beyond doubt.
};

}  // namespace

Detector::Detector(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<DetectorState>(model, settings, std::nullopt)) {}

Detector::Detector(const std::string& model, const Settings& settings, const Budget& budget)
    : Pipeline(std::make_unique<DetectorState>(model, settings, budget)) {}

std::vector<std::string> Detector::labels() const {
  return static_cast<DetectorState&>(state()).labels->names();
}

std::vector<Detection> Detector::operator()(const Tensor& image) { return (*this)(Image(image)); }

std::vector<Detection> Detector::operator()(const Image& image) {
  return static_cast<DetectorState&>(state()).detect(image);
}

}  // namespace keel::vision
