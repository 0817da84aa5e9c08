#include <algorithm>
#include <cmath>

#include "vision/model/colours.h"
#include "vision/model/resampling.h"
#include "vision/pipelines/any_depth.h"

namespace keel::vision {
namespace {

// Of [height, width, channels], with Pillow's bicubic filter.
Value enlarged(const Value& pixels, int64_t scale) {
  const auto factor = static_cast<float>(scale);
  return op("Resize", {pixels, {}, pixels.graph->floats({factor, factor, 1})},
            {{"mode", "cubic"}, {"cubic_coeff_a", -0.5F}, {"exclude_outside", int64_t{1}}});
}

// The model never sees alpha, which is only resized. `colours` are rows of a result of that height.
Tensor with_alpha_of(const Tensor& image, const Tensor& colours, int64_t first_row,
                     int64_t height) {
  if (channels_of(image) == 3) return colours;
  const Size from = size_of_pixels(image);
  const Size part = size_of_pixels(colours);
  const Size to{part.width, height};
  const Taps rows({from.height, to.height, 0, to.height}, Filter::Linear);
  const Taps columns({from.width, to.width, 0, to.width}, Filter::Linear);
  const auto [ys, xs] = std::pair(rows.indices.data<int32_t>(), columns.indices.data<int32_t>());
  const auto [down, across] = std::pair(rows.weights.data<float>(), columns.weights.data<float>());
  Tensor result = converted(colours, colours.dtype(), 4);
  with_samples(image, [&]<typename T>(std::span<T> samples) {
    const std::span<T> made = result.data<T>();
    for (int64_t y = 0; y < part.height; ++y)
      for (int64_t x = 0; x < to.width; ++x) {
        float opacity = 0;
        for (const int64_t i : {first_row + y, to.height + first_row + y})
          for (const int64_t j : {x, to.width + x})
            opacity += down[i] * across[j] *
                       static_cast<float>(samples[(ys[i] * from.width + xs[j]) * 4 + 3]);
        made[(y * to.width + x) * 4 + 3] = static_cast<T>(std::lround(opacity));
      }
  });
  return result;
}

class UpscalerState : public AnyDepth {
 public:
  UpscalerState(const std::string& path, const Settings& settings,
                const std::optional<Budget>& budget)
      : AnyDepth(path, settings, budget) {
    start();
  }

 private:
  void build(keel_dtype dtype, double white) final {
    const auto layout = network_.inputs.size() == 1 ? Layout::of(network_.inputs[0]) : std::nullopt;
    if (!layout) network_.refuse("does not take one image");
    const Colours colours(choices, *layout);
    const AnySize model(network_, *layout, choices, 1, layout->channels,
                        [&](const Values& images) { return Values{layout->to_model(images[0])}; });
    limit_ = model.limit();

    Graph graph;
    const Value pixels = cast(graph.input("image", dtype, {-1, -1, 3}), KEEL_FLOAT32);
    Value result = colours.decode(model.apply({colours.encode(pixels, white)}, "edge"), white);
    // A model of one channel does the brightness, and the colour is only resized.
    if (layout->channels == 1 && model.result_channels() == 1)
      result = result + enlarged(pixels - luma(pixels), model.scale());
    result = op("Expand", {result, graph.integers({1, 1, 3})});
    graph.output(cast(rounded(result, white), dtype));
    runner.start(graph.finish(), choices, [&](const Tensor& image, const Tensor&) {
      return Tensors{converted(image, dtype, 3)};
    });
  }
};

}  // namespace

Upscaler::Upscaler(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<UpscalerState>(model, settings, std::nullopt)) {}

Upscaler::Upscaler(const std::string& model, const Settings& settings, const Budget& budget)
    : Pipeline(std::make_unique<UpscalerState>(model, settings, budget)) {}

Tensor Upscaler::operator()(const Tensor& image) {
  auto& own = static_cast<UpscalerState&>(state());
  own.prepare_for(image);
  const Tensor colours = own.runner.run({converted(image, image.dtype(), 3)}).front();
  return with_alpha_of(image, colours, 0, size_of_pixels(colours).height);
}

void Upscaler::operator()(const Tensor& image, const RowSink& sink) {
  auto& own = static_cast<UpscalerState&>(state());
  if (size_of_pixels(image).height == 1) {  // The engine might take its pixels for the rows.
    const Tensor result = (*this)(image);
    return sink(result, size_of_pixels(result).height);
  }
  own.prepare_for(image);
  own.runner.run_by_rows({converted(image, image.dtype(), 3)}, [&](const Session::Rows& rows) {
    const int64_t height = rows.shape[0];
    const int64_t width = rows.shape[1];
    const std::span bytes(static_cast<std::byte*>(const_cast<void*>(rows.data)),
                          rows.count * width * (is_deep(image) ? 6 : 3));
    sink(with_alpha_of(image, Tensor::borrow(image.dtype(), {rows.count, width, 3}, bytes),
                       rows.first, height),
         height);
  });
}

}  // namespace keel::vision
