#include "vision/image/heif.h"

#include <nlohmann/json.hpp>

#include "vision/bytes.h"
#include "vision/text.h"
#include "vision/video/ffmpeg.h"

namespace keel::vision {
namespace {

using namespace std::string_view_literals;
using Json = nlohmann::json;

// The boxes that describe the file's images.
std::string_view meta_box(std::string_view bytes) {
  for (size_t at = 0, size = 0; at + 8 <= bytes.size(); at += std::max<size_t>(size, 8)) {
    size = number_at(bytes, at, 4);
    if (size == 1) size = std::min(number_at(bytes, at + 8, 8), bytes.size());
    if (bytes.substr(at + 4, 4) == "meta") return bytes.substr(at, size);
  }
  return {};
}

// As EXIF numbers it. A picture is turned anticlockwise, and then mirrored.
int orientation_of(std::string_view meta) {
  const auto property = [&](std::string_view start) -> std::optional<size_t> {
    const size_t at = meta.find(start);
    if (at == std::string_view::npos) return std::nullopt;
    return number_at(meta, at + start.size(), 1);
  };
  const std::optional<size_t> axis = property("\0\0\0\timir"sv);
  // Not mirrored, top and bottom exchanged, and left and right exchanged.
  constexpr int kOrientations[3][4] = {{1, 8, 3, 6}, {4, 5, 2, 7}, {2, 7, 4, 5}};
  return kOrientations[axis ? 1 + *axis % 2 : 0][property("\0\0\0\tirot"sv).value_or(0) % 4];
}

std::string icc_in(std::string_view meta) {
  constexpr size_t kHeaderBytes = 12;
  const size_t name = meta.find("colrprof");
  if (name == std::string_view::npos) return "";
  const size_t size = std::max(number_at(meta, name - 4, 4), kHeaderBytes);
  return std::string(meta.substr(name + 8, size - kHeaderBytes));
}

// One of the file's images.
struct Layer {
  std::string filters;  // That give it whole, and end with a comma or a label.
  std::string crop;     // What is left of it then, as a filter.
  Size size;
  bool is_main = false;
  bool is_grey = false;
  bool is_cropped_by_ffmpeg = false;  // Unless it is told not to. It would round to even sides.
};

Layer layer_of(const Json& item) {
  const bool is_grid = item.contains("components");
  const Json& shape = is_grid ? item.at("components").at(0) : item;
  Layer layer{.crop = "null",
              .size = {shape.at("width"), shape.at("height")},
              .is_main = item.at("disposition").at("default") != 0};
  const Json streams = is_grid ? item.at("streams") : Json::array({item});
  layer.is_grey = streams.at(0).value("pix_fmt", "").starts_with("gray");
  for (const Json& stream : streams) layer.filters += format("[0:{}]", stream.at("index").dump());
  for (const Json& data : item.value("side_data_list", Json::array()))
    if (data.contains("crop_top")) {
      layer.is_cropped_by_ffmpeg = true;
      layer.crop = format("crop=iw-{0}-{2}:ih-{1}-{3}:{0}:{1}", data.at("crop_left").dump(),
                          data.at("crop_top").dump(), data.at("crop_right").dump(),
                          data.at("crop_bottom").dump());
    }
  if (!is_grid) return layer;

  require_pixels({shape.at("coded_width"), shape.at("coded_height")});
  Words places;
  for (const Json& tile : shape.at("subcomponents"))
    places.push_back(format("{}_{}", tile.at("tile_horizontal_offset").dump(),
                            tile.at("tile_vertical_offset").dump()));
  if (places.size() > 1)
    layer.filters += format("xstack=inputs={}:layout={},", places.size(), joined(places, "|"));
  layer.crop = format("crop={}:{}:{}:{}", layer.size.width, layer.size.height,
                      shape.at("horizontal_offset").dump(), shape.at("vertical_offset").dump());
  return layer;
}

std::vector<Layer> layers_in(const std::string& path, bool has_grids) {
  Words words{"-show_streams", "-of", "json", "-f", "mov", "-i", as_url(path)};
  if (has_grids) words.emplace_back("-show_stream_groups");
  const auto process = start_ffmpeg("ffprobe", words);
  const std::string text = process->read_all();
  std::vector<Layer> layers;
  try {
    const Json report = Json::parse(text);
    for (const char* key : {"stream_groups", "streams"})
      for (const Json& item : report.value(key, Json::array())) layers.push_back(layer_of(item));
  } catch (const Json::exception&) {
    layers.clear();
  }
  if (!process->wait() || layers.empty())
    fail(KEEL_UNSUPPORTED,
         "this FFmpeg cannot read it; AVIF needs 5.1, and HEIC or a picture in tiles 7.1: {}",
         process->complaints());
  return layers;
}

}  // namespace

Recipe heif_recipe(const std::string& path, std::string_view bytes) {
  const std::string_view meta = meta_box(bytes);
  const auto has = [&](std::string_view text) { return meta.find(text) != std::string_view::npos; };
  const std::vector<Layer> layers = layers_in(path, has("\0\0grid"sv));
  const auto marked = std::ranges::find_if(layers, &Layer::is_main);
  const Layer& main = marked == layers.end() ? layers.front() : *marked;

  Recipe recipe{.demuxer = "mov", .icc = icc_in(meta)};
  if (main.is_cropped_by_ffmpeg) recipe.options = {"-apply_cropping", "codec"};
  // The boxes decide, and not the file's EXIF.
  recipe.metadata.xmp = format("tiff:Orientation={}", orientation_of(meta));
  recipe.filters = format("{}{},{}", main.filters, rgb_filters(), main.crop);
  if (!has("auxiliary:alpha") && !has("hevc:2015:auxid:1\0"sv)) return recipe;
  const auto alpha = std::ranges::find_if(layers, [&](const Layer& layer) {
    return &layer != &main && layer.is_grey && layer.size == main.size;
  });
  if (alpha == layers.end())
    recipe.losses.emplace_back("its transparency, which this FFmpeg does not give");
  else
    recipe.filters +=
        format("[colours];{}{}[alpha];[colours][alpha]alphamerge", alpha->filters, alpha->crop);
  return recipe;
}

}  // namespace keel::vision
