#include <algorithm>
#include <cmath>

#include "vision/model/colours.h"
#include "vision/model/resampling.h"
#include "vision/pipelines/any_size.h"
#include "vision/pipelines/pipeline.h"

namespace keel::vision {
namespace {

// Of [height, width, channels], with Pillow's bicubic filter.
Value enlarged(const Value& pixels, int64_t scale) {
  const auto factor = static_cast<float>(scale);
  return op("Resize", {pixels, {}, pixels.graph->floats({factor, factor, 1})},
            {{"mode", "cubic"}, {"cubic_coeff_a", -0.5F}, {"exclude_outside", int64_t{1}}});
}

Tensor without_alpha(const Tensor& image, Size size) {
  Tensor colours = Tensor::zeros(KEEL_UINT8, {size.height, size.width, 3});
  const uint8_t* from = image.data<uint8_t>().data();
  uint8_t* to = colours.data<uint8_t>().data();
  for (int64_t pixel = 0; pixel < size.width * size.height; ++pixel)
    std::copy_n(from + 4 * pixel, 3, to + 3 * pixel);
  return colours;
}

// The model never sees alpha, which is only resized.
Tensor with_alpha_of(const Tensor& image, const Tensor& colours) {
  const Size from = size_of_image(image, KEEL_UINT8, 4);
  const Size to = size_of_image(colours);
  const Taps rows({from.height, to.height, 0, to.height}, Filter::Linear);
  const Taps columns({from.width, to.width, 0, to.width}, Filter::Linear);
  const auto [ys, xs] = std::pair(rows.indices.data<int32_t>(), columns.indices.data<int32_t>());
  const auto [down, across] = std::pair(rows.weights.data<float>(), columns.weights.data<float>());
  const uint8_t* alpha = image.data<uint8_t>().data() + 3;
  const uint8_t* colour = colours.data<uint8_t>().data();
  Tensor result = Tensor::zeros(KEEL_UINT8, {to.height, to.width, 4});
  uint8_t* next = result.data<uint8_t>().data();
  for (int64_t y = 0; y < to.height; ++y)
    for (int64_t x = 0; x < to.width; ++x, colour += 3) {
      float opacity = 0;
      for (const int64_t i : {y, to.height + y})
        for (const int64_t j : {x, to.width + x})
          opacity +=
              down[i] * across[j] * static_cast<float>(alpha[(ys[i] * from.width + xs[j]) * 4]);
      next = std::copy_n(colour, 3, next);
      *next++ = static_cast<uint8_t>(std::lround(opacity));
    }
  return result;
}

struct UpscalerState : Pipeline::State {
  UpscalerState(const std::string& path, const Settings& settings) : State(settings) {
    const Network network = load(path);
    const auto layout = network.inputs.size() == 1 ? Layout::of(network.inputs[0]) : std::nullopt;
    if (!layout) network.refuse("does not take one image");
    const Colours colours(choices, *layout);
    const AnySize model(network, *layout, choices, 1, layout->channels,
                        [&](const Values& images) { return Values{layout->to_model(images[0])}; });
    limit = model.limit();

    Graph graph;
    const Value pixels = cast(graph.input("image", KEEL_UINT8, {-1, -1, 3}), KEEL_FLOAT32);
    Value result = colours.decode(model.apply({colours.encode(pixels)}, "edge"));
    // A model of one channel does the brightness, and the colour is only resized.
    if (layout->channels == 1 && model.result_channels() == 1)
      result = result + enlarged(pixels - luma(pixels), model.scale());
    result = op("Expand", {result, graph.integers({1, 1, 3})});
    graph.output(cast(rounded(result, 255), KEEL_UINT8));
    runner.start(graph.finish(), choices,
                 [](const Tensor& image, const Tensor&) { return Tensors{image}; });
  }

  std::optional<AnySize::Limit> limit;
};

}  // namespace

Upscaler::Upscaler(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<UpscalerState>(model, settings)) {}

Tensor Upscaler::operator()(const Tensor& image) {
  auto& own = static_cast<UpscalerState&>(state());
  const Size size = size_of_image(image, KEEL_UINT8, 4);
  if (own.limit) own.limit->check(size);
  if (image.shape().back() == 3) return own.runner.run({image}).front();
  return with_alpha_of(image, own.runner.run({without_alpha(image, size)}).front());
}

}  // namespace keel::vision
