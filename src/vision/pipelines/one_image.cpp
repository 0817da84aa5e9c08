#include "vision/pipelines/one_image.h"

#include "vision/pipelines/fitting_sizes.h"

namespace keel::vision {

Layout OneImage::layout_of(const Network& network) {
  const auto layout = network.inputs.size() == 1 ? Layout::of(network.inputs[0]) : std::nullopt;
  if (!layout) network.refuse("does not take one image");
  return *layout;
}

void OneImage::guess_imagenet(const Layout& layout) {
  choices.guess({{"size", "224"},
                 {"resize", "cover"},
                 {"filter", "bilinear"},
                 {"mean", layout.channels == 1 ? "0" : kImageNetMean},
                 {"std", layout.channels == 1 ? "1" : kImageNetDeviation}});
  if (!choices.is_given("resize")) choices.guess({{"crop", "0.875"}});
}

void OneImage::start(const Network& network, const Layout& layout,
                     const std::function<Value(const Values&)>& decode) {
  intake_.emplace(choices, layout, geometry);
  const auto call = [&](const Intake::Input& input) {
    return input.pixels.graph->call(network.model, {layout.to_model(input.pixels)});
  };
  Graph graph;
  const Value result = decode(call(intake_->add_to(graph, "image")));
  graph.output(graph.stack({result}, runner.choose_batch(choices)).front());
  try {
    runner.start(graph.finish(), choices,
                 [&](const Tensor& image, const Tensor&) { return feed(image); });
  } catch (const Error&) {
    if (!layout.size && intake_->size())
      require_fitting_size(*intake_->size(), layout.channels, call);
    throw;
  }
}

Tensors OneImage::feed(const Image& image) {
  Tensors inputs;
  const Framing framing = intake_->feed(image, runner, inputs);
  feed_decoder(framing, image, inputs);
  return inputs;
}

}  // namespace keel::vision
