#include "vision/model/ultralytics.h"
#include "vision/pipelines/image_maps.h"

namespace keel::vision {
namespace {

struct DepthEstimatorState : ImageMap {
  DepthEstimatorState(const std::string& path, const Settings& settings,
                      const std::optional<Budget>& budget)
      : ImageMap(settings, budget) {
    const Network network = load(path);
    choices.require_settled();
    const Layout layout = layout_of(network);
    const Grid grid = find_grid(network, layout, {"depth", "disp"});
    const std::optional<Ultralytics> exported = Ultralytics::of(network);
    if (grid.channels != 1 || (exported && exported->task != "depth"))
      network.refuse("does not give one depth for each pixel");
    read_geometry(layout);
    // Ultralytics' predictor enlarges so. transformers and MiDaS do it bicubically.
    aligns_corners_ = exported.has_value();
    start(network, layout, [&](const Values& outputs) {
      return at_pixels(planes_of(network, grid, outputs), exported ? "bilinear" : "bicubic");
    });
  }
};

}  // namespace

DepthEstimator::DepthEstimator(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<DepthEstimatorState>(model, settings, std::nullopt)) {}

DepthEstimator::DepthEstimator(const std::string& model, const Settings& settings,
                               const Budget& budget)
    : Pipeline(std::make_unique<DepthEstimatorState>(model, settings, budget)) {}

Tensor DepthEstimator::operator()(const Image& image) {
  return static_cast<DepthEstimatorState&>(state()).map_of(image);
}

}  // namespace keel::vision
