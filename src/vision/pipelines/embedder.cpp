#include "vision/model/configuration.h"
#include "vision/model/ultralytics.h"
#include "vision/pipelines/one_image.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

size_t features_output(const Network& network, Choices& choices) {
  const auto has = [](std::string_view word) -> Network::Test {
    return [=](const Port& port) { return port.is_float() && mentions(port.name, {word}); };
  };
  if (choices.is_given("features")) {
    const std::string name = *choices.find("features");
    const auto found = network.find_output({[&](const Port& port) { return port.name == name; }});
    if (!found) network.refuse(format("has no output \"{}\"", name));
    return *found;
  }
  const auto found = network.find_output(
      {has("embed"), has("pooler_output"), has("feature"), has("hidden_state"), &Port::is_float});
  if (!found) network.refuse("gives no features");
  if (mentions(network.outputs[*found].name, {"logits"}) || network.is_darknet ||
      Ultralytics::of(network))
    network.refuse("seems to give scores, not features; --features says otherwise");
  if (network.outputs.size() > 1) choices.assume("features", network.outputs[*found].name);
  return *found;
}

// Whether the first token stands for the image. These families have no such token.
void read_pooling(const Network& network, Choices& choices) {
  const Field type = attached_json(network, "config.json")["model_type"];
  const std::string family = type ? type.text() : "";
  if (mentions(family, {"swin", "siglip", "ijepa", "focalnet", "hiera"}))
    choices.know({{"pool", "mean"}});
  else if (is_among(family, {"vit", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit"}))
    choices.know({{"pool", "first"}});
  choices.guess({{"pool", "first"}});
}

struct EmbedderState : OneImage {
  EmbedderState(const std::string& path, const Settings& settings,
                const std::optional<Budget>& budget)
      : OneImage(settings, budget) {
    const Network network = load(path);
    choices.require_settled();
    const Layout layout = layout_of(network);
    const size_t output = features_output(network, choices);
    const size_t rank = network.outputs[output].shape.size();
    if (rank > 4) network.refuse("gives neither a vector, tokens nor a feature map");
    read_pooling(network, choices);
    guess_imagenet(layout);

    start(network, layout, [&](const Values& outputs) {
      Value features = cast(outputs[output], KEEL_FLOAT32);
      if (rank > 1) features = slice(features, 0, 0, 1);
      if (rank == 3 && choices.one_of("pool", {"first", "mean"}) == "first")
        features = slice(features, 1, 0, 1);
      else if (rank > 2)
        features = op("ReduceMean", {features},
                      {{"axes", rank == 3                  ? Shape{1}
                                : layout.has_channels_last ? Shape{1, 2}
                                                           : Shape{2, 3}}});
      features = reshape(features, {-1});
      if (!choices.flag("normalise")) return features;
      return features / op("Max", {op("ReduceL2", {features}), features.graph->number(1e-12)});
    });
  }

  using OneImage::run;
};

}  // namespace

Embedder::Embedder(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<EmbedderState>(model, settings, std::nullopt)) {}

Embedder::Embedder(const std::string& model, const Settings& settings, const Budget& budget)
    : Pipeline(std::make_unique<EmbedderState>(model, settings, budget)) {}

Tensor Embedder::operator()(const Image& image) {
  return static_cast<EmbedderState&>(state()).run(image);
}

}  // namespace keel::vision
