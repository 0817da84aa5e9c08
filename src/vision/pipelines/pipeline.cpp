#include "vision/pipelines/pipeline.h"

#include "vision/model/configuration.h"
#include "vision/text.h"

namespace keel::vision {

Network Pipeline::State::load(const std::string& path) {
  Network network(path, choices.find("weights"));
  geometry = read_configuration(network, choices);
  return network;
}

Pipeline::Pipeline(std::unique_ptr<State> state) : state_(std::move(state)) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

Pipeline::State& Pipeline::state() const {
  if (!state_) fail(KEEL_INVALID_INPUT, "the pipeline has been moved from");
  return *state_;
}

Settings Pipeline::assumed() const { return state().choices.assumed(); }
std::string Pipeline::statistics() const { return state().runner.statistics(); }
int Pipeline::concurrency() const { return state().runner.concurrency(); }

}  // namespace keel::vision
