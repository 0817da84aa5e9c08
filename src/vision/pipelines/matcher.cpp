#include <algorithm>
#include <deque>

#include "vision/model/intake.h"
#include "vision/pipelines/pipeline.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

bool is_matches(const Port& port) {
  return !port.is_float() && !mentions(port.name, {"kpts", "keypoints", "points"}) &&
         port.shape.size() <= 2;
}

bool is_points(const Port& port) {
  return port.shape.size() >= 2 && port.from_end(0) == 2 && !is_matches(port);
}

bool is_descriptors(const Port& port) {
  return port.is_float() && port.shape.size() >= 2 && !is_points(port) &&
         !mentions(port.name, {"score"}) && (port.from_end(0) > 2 || mentions(port.name, {"desc"}));
}

bool is_scores(const Port& port) {
  return port.is_float() && port.shape.size() <= 2 && !is_points(port) && !is_descriptors(port);
}

bool is_match_scores(const Port& port) {
  return port.is_float() && port.shape.size() <= 2 && !is_points(port) &&
         !mentions(port.name, {"desc"});
}

Value points_in(const Value& x) { return reshape(cast(x, KEEL_FLOAT32), {-1, 2}); }

// One image's, each with a batch axis.
struct Features {
  Value points;
  Value descriptors;
  Value scores;
  Value size;  // float32: width and height.
};

Features extract(const Network& extractor, const Layout& layout, const Value& pixels) {
  const auto points = extractor.find_output({is_points});
  const auto descriptors = extractor.find_output({is_descriptors});
  const auto scores = extractor.find_output({is_scores});
  if (extractor.inputs.size() != 1 || !points || !descriptors)
    extractor.refuse("is no extractor, which takes an image and gives keypoints and descriptors");
  Graph& graph = *pixels.graph;
  const Values outputs = graph.call(extractor.model, {layout.to_model(pixels)});
  const auto batched = [&](size_t output, size_t rank) {
    const Value x = cast(outputs[output], KEEL_FLOAT32);
    return extractor.outputs[output].shape.size() < rank ? unsqueeze(x, {0}) : slice(x, 0, 0, 1);
  };
  return {batched(*points, 3), batched(*descriptors, 3), scores ? batched(*scores, 2) : Value(),
          cast(gather(sizes_of(pixels, 2, 4), graph.integers({1, 0})), KEEL_FLOAT32)};
}

// A matcher's inputs of each kind are for the first image and then the second, or for both at once.
Values matcher_inputs(const Network& matcher, const std::array<Features, 2>& features) {
  const auto is_size = [](const Port& port) { return mentions(port.name, {"size", "shape"}); };
  const bool normalises = std::ranges::any_of(matcher.inputs, is_size);
  std::array<size_t, 4> taken{};
  Values inputs;
  for (const Port& port : matcher.inputs) {
    const size_t kind = is_size(port)           ? 0
                        : port.from_end(0) == 2 ? 1
                        : is_descriptors(port)  ? 2
                                                : 3;
    const auto of_image = [&](size_t image) {
      if (image > 1 || (kind == 3 && !features[image].scores.graph))
        matcher.refuse(format("has an input, \"{}\", that the extractor does not give", port.name));
      const auto& [points, descriptors, scores, size] = features[image];
      if (kind != 1) return kind == 0 ? unsqueeze(size, {0}) : kind == 2 ? descriptors : scores;
      return normalises ? points : (points - size * 0.5) / (op("ReduceMax", {size}) * 0.5);
    };
    Value value = of_image(taken[kind]++);
    const size_t rank = kind == 1 || kind == 2 ? 3 : 2;
    if (port.shape.size() < rank) value = op("Squeeze", {value, value.graph->integers({0})});
    if (port.shape.size() == rank && port.shape[0] == 2)
      value = concat({value, of_image(taken[kind]++)}, 0);
    inputs.push_back(cast(value, port.dtype));
  }
  return inputs;
}

// Pairs of indices [matches, 2], of which a negative one means no match, and their scores.
void add_matches(Graph& graph, const Network& network, const Values& outputs) {
  const auto matches = network.find_output({is_matches});
  const auto is_named = [](const Port& port) {
    return is_match_scores(port) && mentions(port.name, {"mscore", "matching_score"});
  };
  const auto scores = network.find_output({is_named, is_match_scores});
  if (!matches || !scores) network.refuse("gives no matches with scores");
  const Port& port = network.outputs[*matches];
  const Value indices = cast(outputs[*matches], KEEL_INT64);
  if (port.shape.size() == 2 && (port.from_end(0) == 2 || port.from_end(0) == 3)) {
    graph.output(slice(indices, 1, -2, kEnd));
  } else {
    const Value partners = reshape(indices, {-1, 1});
    const Value own =
        op("Range", {graph.integers({0}, {}), op("Size", {partners}), graph.integers({1}, {})});
    graph.output(concat({unsqueeze(own, {1}), partners}, 1));
  }
  graph.output(reshape(cast(outputs[*scores], KEEL_FLOAT32), {-1}));
}

void add_end_to_end(const Network& network, const Layout& layout, const Values& pixels) {
  Graph& graph = *pixels[0].graph;
  Values images;
  for (const Value& image : pixels)
    images.push_back(Layout{
        layout.dtype,
        std::min<int64_t>(layout.batch, 1),
        layout.channels,
        layout.has_channels_last,
        {}}.to_model(image));
  const Values outputs =
      graph.call(network.model, network.inputs.size() == 1 ? Values{concat(images, 0)} : images);
  Values points;
  for (size_t i = 0; i < outputs.size(); ++i)
    if (is_points(network.outputs[i])) points.push_back(outputs[i]);
  if (points.size() == 1) points = {slice(points[0], 0, 0, 1), slice(points[0], 0, 1, 2)};
  if (points.empty() || !network.find_output({is_matches}))
    network.refuse("gives no keypoints with matches; an extractor needs --matcher FILE");
  graph.output(points_in(points[0]));
  graph.output(points_in(points[1]));
  add_matches(graph, network, outputs);
}

struct MatcherState : Pipeline::State {
  MatcherState(const std::string& path, const Settings& settings,
               const std::optional<Budget>& budget)
      : State(settings, budget) {
    const Network network = load(path);
    choices.require_settled();
    const std::optional<std::string> matcher_path = choices.find("matcher");
    const bool takes_images = network.inputs.size() == 1 || network.inputs.size() == 2;
    const auto layout = takes_images ? Layout::of(network.inputs[0]) : std::nullopt;
    if (!layout) network.refuse("takes no images; name the extractor first, and then the matcher");
    // Images that share a batch must have one size.
    const bool is_batched = network.inputs.size() == 1 && !matcher_path;
    choices.guess(
        {{"size", "1024"}, {"resize", is_batched ? "stretch" : "shrink"}, {"multiple", "8"}});
    choices.default_to({{"threshold", "0"}});
    threshold = choices.number("threshold", 0, 1);

    Graph graph;
    Values pixels;
    for (const Port* port : {&network.inputs.front(), &network.inputs.back()})
      pixels.push_back(intakes.emplace_back(choices, Layout::of(*port).value_or(*layout), geometry)
                           .add_to(graph, format("image{}", pixels.size()))
                           .pixels);
    if (matcher_path) {
      const Network matcher(*matcher_path, std::nullopt);
      const std::array features{extract(network, *layout, pixels[0]),
                                extract(network, *layout, pixels[1])};
      for (const Features& each : features) graph.output(points_in(each.points));
      add_matches(graph, matcher, graph.call(matcher.model, matcher_inputs(matcher, features)));
    } else {
      add_end_to_end(network, *layout, pixels);
    }
    runner.start(graph.finish(), choices, [&](const Tensor& first, const Tensor& second) {
      Tensors inputs;
      feed(first, second, inputs);
      return inputs;
    });
  }

  std::array<Framing, 2> feed(const Tensor& first, const Tensor& second, Tensors& inputs) {
    return {intakes[0].feed(first, runner, inputs), intakes[1].feed(second, runner, inputs)};
  }

  std::deque<Intake> intakes;  // They cannot be moved.
  double threshold = 0;
};

}  // namespace

Matcher::Matcher(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<MatcherState>(model, settings, std::nullopt)) {}

Matcher::Matcher(const std::string& model, const Settings& settings, const Budget& budget)
    : Pipeline(std::make_unique<MatcherState>(model, settings, budget)) {}

std::vector<Match> Matcher::operator()(const Tensor& first, const Tensor& second) {
  auto& own = static_cast<MatcherState&>(state());
  Tensors inputs;
  const std::array framings = own.feed(first, second, inputs);
  const Tensors outputs = own.runner.run(inputs);
  const std::span<const int64_t> pairs = outputs[2].data<int64_t>();
  const std::span<const float> scores = outputs[3].data<float>();
  if (pairs.size() != 2 * scores.size())
    fail(KEEL_UNSUPPORTED, "the model gives {} matches, but {} scores", pairs.size() / 2,
         scores.size());

  const auto point = [&](size_t image, int64_t index) -> std::array<float, 2> {
    const std::span<const float> points = outputs[image].data<float>();
    if (index >= std::ssize(points) / 2)
      fail(KEEL_UNSUPPORTED, "the model matches keypoint {} of {}", index, points.size() / 2);
    return {framings[image].x_of(points[2 * index] + 0.5F) - 0.5F,
            framings[image].y_of(points[2 * index + 1] + 0.5F) - 0.5F};
  };
  std::vector<Match> matches;
  for (size_t i = 0; i < scores.size(); ++i)
    if (pairs[2 * i] >= 0 && pairs[2 * i + 1] >= 0 && scores[i] >= own.threshold)
      matches.push_back({point(0, pairs[2 * i]), point(1, pairs[2 * i + 1]), scores[i]});
  return matches;
}

}  // namespace keel::vision
