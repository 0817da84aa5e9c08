#include "vision/pipelines/image_maps.h"

#include <algorithm>

#include "vision/text.h"

namespace keel::vision {
namespace {

// The graph's map is as large as the image's canvas, so that a new size needs no new plan.
int64_t padded_side(const Image& image, int64_t side) {
  return image.yuv ? side : canvas_side(side);
}

// Where each of an image's pixels is along an axis of the input, from -1 to 1.
Tensor positions_along(const Placement& axis, int64_t side, int64_t padded, bool aligns_corners) {
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  Tensor tensor = Tensor::zeros(KEEL_FLOAT32, {padded});
  const std::span<float> positions = tensor.data<float>();
  for (int64_t i = 0; i < side; ++i) {
    double centre = aligns_corners
                        ? real(i * (axis.resized - 1)) / std::max(real(side - 1), 1.0) + 0.5
                        : (real(i) + 0.5) / axis.scale();
    // The padding must not bleed into the image's border.
    if (axis.resized < axis.target) centre = std::clamp(centre, 0.5, real(axis.resized) - 0.5);
    positions[i] = static_cast<float>(2 * (centre + real(axis.offset)) / real(axis.target) - 1);
  }
  return tensor;
}

}  // namespace

std::optional<ImageMap::Grid> ImageMap::grid_of(const Port& port, const Layout& layout) {
  if (port.shape.size() < 2 || port.shape.size() > 4) return std::nullopt;
  Grid grid;
  if (port.shape.size() >= (layout.batch == 0 ? 3 : 4)) {
    const int64_t first = port.from_end(2);
    const int64_t last = port.from_end(0);
    // Channels lie as they do in the input, unless the sizes rule that out.
    grid.has_channels_last =
        last == 1 || (first != 1 && last > 0 && (layout.has_channels_last || first < 0));
    grid.channels = grid.has_channels_last ? last : first;
  }
  // Tokens, and a detector's rows, are tables too. But they do not have the input's shape.
  const int64_t width = port.from_end(grid.has_channels_last ? 1 : 0);
  const int64_t height = port.from_end(grid.has_channels_last ? 2 : 1);
  const Size input = layout.size.value_or(Size{width, height});
  const auto [narrower, wider] = std::minmax({width * input.height, height * input.width});
  const bool is_like_input =
      (width < 0 && height < 0) || (width > 1 && height > 1 && wider <= 2 * narrower);
  return grid.channels > 0 && is_like_input && !mentions(port.name, {"hidden_state"})
             ? std::optional(grid)
             : std::nullopt;
}

ImageMap::Grid ImageMap::find_grid(const Network& network, const Layout& layout,
                                   std::initializer_list<std::string_view> words) {
  const auto is_boxes = [](const Port& port) {
    return port.from_end(0) == 4 && port.shape.size() <= 3;
  };
  if (network.outputs.size() > 1 && network.find_output({is_boxes}))
    network.refuse("gives boxes, and so is for `keel detect`");
  const auto is_grid = [&](const Port& port) { return grid_of(port, layout).has_value(); };
  const auto output = network.find_output(
      {[&](const Port& port) { return is_grid(port) && mentions(port.name, words); }, is_grid});
  if (!output) network.refuse("does not give a map of the image");
  Grid grid = *grid_of(network.outputs[*output], layout);
  grid.output = *output;
  return grid;
}

void ImageMap::read_geometry(const Layout& layout) {
  if (choices.is_given("crop") || (choices.is_given("resize") && choices.find("resize") == "cover"))
    throw BadSetting("--resize cover and --crop would leave part of the image without an answer");
  if (geometry && geometry->window && geometry->anchor != Geometry::Anchor::Corner &&
      geometry->fit != Geometry::Fit::Inside) {
    geometry->fit = Geometry::Fit::Stretch;
    geometry->bounds = *geometry->window;
    geometry->centre_shares.reset();
  }
  // It is a multiple of transformers' patches of 14 or 16, and of convolutions' strides.
  choices.guess({{"size", "448"}, {"resize", "stretch"}, {"filter", "bilinear"}});
  // TensorFlow's models mostly take plain pixels, and PyTorch's normalised ones.
  if (!layout.has_channels_last && layout.channels == 3)
    choices.guess({{"mean", kImageNetMean}, {"std", kImageNetDeviation}});
}

Value ImageMap::planes_of(const Network& network, const Grid& grid, const Values& outputs) {
  Value planes = cast(outputs[grid.output], KEEL_FLOAT32);
  const size_t rank = network.outputs[grid.output].shape.size();
  const bool has_channels = grid.channels > 1 || grid.has_channels_last;
  if (rank < 4) planes = unsqueeze(planes, rank == 2 ? Shape{0, 1} : Shape{has_channels ? 0 : 1});
  planes = slice(planes, 0, 0, 1);
  return grid.has_channels_last ? transpose(planes, {0, 3, 1, 2}) : planes;
}

Value ImageMap::at_pixels(const Value& planes, const char* mode) {
  Graph& graph = *planes.graph;
  const Value rows = unsqueeze(graph.input("map_rows", KEEL_FLOAT32, {-1}), {0, 2, 3});
  const Value columns = unsqueeze(graph.input("map_columns", KEEL_FLOAT32, {-1}), {0, 1, 3});
  const Value grid = columns * graph.floats({1, 0}) + rows * graph.floats({0, 1});
  return op("GridSample", {planes, grid}, {{"mode", mode}, {"padding_mode", "border"}});
}

void ImageMap::feed_decoder(const Framing& framing, const Image& image, Tensors& inputs) const {
  const auto [width, height] = size_of_image(image);
  inputs.push_back(
      positions_along(framing.rows, height, padded_side(image, height), aligns_corners_));
  inputs.push_back(
      positions_along(framing.columns, width, padded_side(image, width), aligns_corners_));
}

Tensor ImageMap::map_of(const Image& image) {
  const Size size = size_of_image(image);
  const Tensor padded = run(image);
  Tensor map = Tensor::zeros(padded.dtype(), {size.height, size.width});
  const std::span<const std::byte> from = padded.data<std::byte>();
  const std::span<std::byte> to = map.data<std::byte>();
  const int64_t pitch = std::ssize(from) / padded_side(image, size.height);
  const int64_t row_bytes = std::ssize(to) / size.height;
  for (int64_t y = 0; y < size.height; ++y)
    std::copy_n(&from[y * pitch], row_bytes, &to[y * row_bytes]);
  return map;
}

}  // namespace keel::vision
