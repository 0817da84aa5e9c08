#include "vision/pipelines/preprocessor.h"

#include <algorithm>

#include "vision/model/configuration.h"
#include "vision/model/intake.h"
#include "vision/pipelines/pipeline.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

struct PreprocessorState : Pipeline::State {
  PreprocessorState(const Model& model, const std::string& input, const Settings& settings)
      : State(settings, std::nullopt) {
    const Network network(model);
    const auto port = std::ranges::find(network.inputs, input, &Port::name);
    const auto layout = port == network.inputs.end() ? std::nullopt : Layout::of(*port);
    if (!layout) fail(KEEL_INVALID_INPUT, "input \"{}\" does not take a picture", input);
    geometry = read_configuration(network, choices);
    choices.require_settled();
    const bool has_size = layout->size || choices.is_settled("size");
    choices.guess({{"resize", has_size ? "stretch" : "none"}});
    choices.know({{"device", "cpu"}});
    intake.emplace(choices, *layout, geometry);
    Graph graph;
    graph.output(layout->to_model(intake->add_to(graph, "image").pixels));
    runner.start(graph.finish(), choices, nullptr);
  }

  std::optional<Intake> intake;
};

}  // namespace

Preprocessor::Preprocessor(const Model& model, const std::string& input, const Settings& settings)
    : Pipeline(std::make_unique<PreprocessorState>(model, input, settings)) {}

Tensor Preprocessor::operator()(const Image& image) {
  auto& own = static_cast<PreprocessorState&>(state());
  Tensors inputs;
  own.intake->feed(image, own.runner, inputs);
  return own.runner.run(inputs).front();
}

}  // namespace keel::vision
