#include <algorithm>
#include <cmath>

#include "vision/image/mask.h"
#include "vision/model/field.h"
#include "vision/model/intake.h"
#include "vision/model/labels.h"
#include "vision/model/ultralytics.h"
#include "vision/pipelines/detector_outputs.h"
#include "vision/pipelines/fitting_sizes.h"
#include "vision/pipelines/head_choice.h"
#include "vision/pipelines/instance_masks.h"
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

using Point = std::array<float, 2>;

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
    const Value least = graph.input("threshold", KEEL_FLOAT32, {});
    const Proposals found = head->decode(context);
    if (!choices.is_assumed("head")) context.doubts.clear();
    parts = DetectorOutputs(*head, found, context.doubts, least, runner.choose_batch(choices));
    if (context.classes == 0 || context.classes == 80 || context.classes == 91)
      labels->guess_coco(choices);
    labels->fit(context.classes, head->has(Head::kCountsFromOne));
    chosen = labels->chosen(choices, context.classes);
    keypoints = context.keypoints;
    drops_empty_masks = Ultralytics::of(network).has_value();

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
    suppress.is_across_classes = choices.flag("agnostic");
    if (head->has(Head::kOverlaps) || choices.is_given("iou") || suppress.is_across_classes)
      suppress.overlap = overlap;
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

  Tensors run(const Tensors& inputs) { return parts.of_image(runner.run_image(inputs)); }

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
    if (const std::string misfit = parts.misfit_in(outputs); !misfit.empty()) contradict(misfit);
    const bool lists_classes = parts.gives(&Proposals::classes);
    const std::span<const float> corners = outputs[0].data<float>();
    const std::span<const float> scores = outputs[1].data<float>();
    const std::span<const float> classes =
        lists_classes ? outputs[2].data<float>() : std::span<float>();
    const size_t count = corners.size() / 4;
    const size_t each = lists_classes ? 1 : outputs[1].shape().back();

    Findings found{std::vector<Corners>(count), {}};
    for (uint32_t row = 0; row < count; ++row) {
      Corners& box = found.boxes[row];
      std::ranges::copy(corners.subspan(size_t{4} * row, 4), box.begin());
      const std::span<const float> own = scores.subspan(row * each, each);
      if (std::ranges::any_of(own, [](float score) { return std::isnan(score); }))
        fail(KEEL_UNSUPPORTED, "the model gives a score that is not a number");
      if (!std::isfinite(box[0] + box[1] + box[2] + box[3])) continue;
      for (size_t i = 0; i < each; ++i)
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
    const Findings found = findings_in(run(feed(grey_image(size), -INFINITY).first), -INFINITY);
    is_in_pixels = are_in_pixels(found).value_or(is_in_pixels);
    choices.assume("units", is_in_pixels ? "pixels" : "shares");
    awaits_units = false;
  }

  void check(const Tensors& outputs, const Findings& found) const {
    constexpr float kLargestScore = 1.01F;  // Quantisation may round a little past 1.
    if (const std::string doubt = parts.doubt_in(outputs); !doubt.empty()) contradict(doubt);
    for (const Candidate& candidate : found.candidates) {
      if (candidate.score > kLargestScore)
        contradict(format("it gives a score of {}", candidate.score));
      if (parts.gives(&Proposals::classes)) labels->require_class(candidate.category);
    }
    if (!choices.is_settled("units") && are_in_pixels(found) == !is_in_pixels)
      fail(KEEL_UNSUPPORTED, "the model's boxes are read as {}, but do not look so; give --units",
           is_in_pixels ? "pixels" : "shares of the image");
  }

  // `scale` is from the boxes' units to the input's pixels.
  std::vector<Candidate> choose(Findings found, const Tensors& outputs, const Framing& framing,
                                Point scale) const {
    std::erase_if(found.candidates, [&](const Candidate& candidate) {
      return !chosen.empty() && !chosen.contains(candidate.category);
    });
    if (!parts.gives(&Proposals::corners))
      return suppress(std::move(found.candidates), found.boxes,
                      {static_cast<float>(framing.columns.resized) / scale[0],
                       static_cast<float>(framing.rows.resized) / scale[1]});
    return suppress(std::move(found.candidates),
                    parts.output_of(&Proposals::corners, outputs).data<Quadrilateral>());
  }

  Instance instance_of(const Candidate& candidate, const Tensors& outputs, const Framing& framing,
                       Point scale, Size image) const {
    const auto point = [&](std::span<const float> numbers, size_t at) {
      return Point{framing.x_of(numbers[at] * scale[0]), framing.y_of(numbers[at + 1] * scale[1])};
    };
    const std::span<const float> box = parts.row_of(&Proposals::boxes, outputs, candidate.box);
    const auto [from, to] = std::pair(point(box, 0), point(box, 2));
    Instance instance{{candidate.category,
                       (*labels)[candidate.category],
                       candidate.score,
                       {from[0], from[1], to[0], to[1]}}};
    if (const auto corners = parts.row_of(&Proposals::corners, outputs, candidate.box);
        !corners.empty())
      instance.corners = {point(corners, 0), point(corners, 2), point(corners, 4),
                          point(corners, 6)};
    const auto points = parts.row_of(&Proposals::keypoints, outputs, candidate.box);
    for (size_t at = 0; at < points.size(); at += 3) {
      const auto [x, y] = point(points, at);
      instance.keypoints.push_back({std::clamp(x, 0.0F, static_cast<float>(image.width)),
                                    std::clamp(y, 0.0F, static_cast<float>(image.height)),
                                    points[at + 2]});
    }
    return instance;
  }

  std::vector<Instance> detect(const Image& image, bool wants_masks) {
    const Size size = size_of_image(image);
    const auto [inputs, framing] = feed(image, threshold);
    const Tensors outputs = run(inputs);
    Findings found = findings_in(outputs, threshold);
    if (awaits_units) guess_units(size);
    if (is_checked) check(outputs, found);

    const Point scale{static_cast<float>(is_in_pixels ? 1 : framing.columns.target),
                      static_cast<float>(is_in_pixels ? 1 : framing.rows.target)};
    const Mask empty = Runs(size).mask();
    std::vector<Instance> instances;
    for (const Candidate& candidate : choose(std::move(found), outputs, framing, scale)) {
      Instance instance = instance_of(candidate, outputs, framing, scale, size);
      const MaskPlace place{instance.box, framing, size};
      if (wants_masks && parts.gives(&Proposals::bitmaps))
        instance.mask =
            mask_of_bitmap(parts.output_of(&Proposals::bitmaps, outputs), candidate.box, place);
      if (wants_masks && parts.gives(&Proposals::prototypes))
        instance.mask = mask_of_prototypes(
            parts.output_of(&Proposals::prototypes, outputs),
            parts.row_of(&Proposals::coefficients, outputs, candidate.box), place);
      if (!drops_empty_masks || !instance.mask || instance.mask->counts != empty.counts)
        instances.push_back(std::move(instance));
    }
    return instances;
  }

  std::optional<Labels> labels;
  std::set<int64_t> chosen;  // The classes to keep, unless all are.
  DetectorOutputs parts;
  int64_t keypoints = 0;
  bool drops_empty_masks = false;  // Their objects, as Ultralytics' predictor does.
  std::optional<Intake> intake;
  const Head* head = nullptr;
  Suppression suppress;
  float threshold = 0;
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
  const std::vector<Instance> found =
      static_cast<DetectorState&>(state()).detect(image, /*wants_masks=*/false);
  return {found.begin(), found.end()};
}

std::vector<Instance> Detector::instances(const Image& image) {
  return static_cast<DetectorState&>(state()).detect(image, /*wants_masks=*/true);
}

bool Detector::gives_masks() const {
  const auto& own = static_cast<DetectorState&>(state());
  return own.parts.gives(&Proposals::bitmaps) || own.parts.gives(&Proposals::prototypes);
}

int64_t Detector::keypoint_count() const { return static_cast<DetectorState&>(state()).keypoints; }

}  // namespace keel::vision
