#include "vision/model/configuration.h"

#include <charconv>
#include <filesystem>

#include "vision/model/json.h"

namespace keel::vision {
namespace {

// Null if it is missing.
Json field(const Json& object, const char* key) {
  return object.is_object() ? object.value(key, Json()) : Json();
}

bool is_on(const Json& config, const char* key) { return field(config, key) != false; }

std::string list_text(const Json& numbers) {
  std::vector<std::string> parts;
  for (const Json& number : numbers) parts.push_back(number.dump());
  return joined(parts, ",");
}

// A single number is both.
std::pair<double, double> width_and_height(const Json& size) {
  if (size.is_number()) return {size, size};
  if (size.is_array()) return {size.at(size.size() - 1), size.at(0)};
  if (size.contains("max_width")) return {size.at("max_width"), size.at("max_height")};
  return {size.at("width"), size.at("height")};
}

// In the ways of transformers' image processors, old and new.
void add_geometry(const Json& config, Settings& settings) {
  const Json size = field(config, "size");
  if (!is_on(config, "do_resize")) settings["resize"] = "none";
  const auto has = [&](const char* key) { return size.contains(key); };
  const bool is_known = size.is_number() || size.is_array() || has("width") || has("max_width") ||
                        has("shortest_edge");
  if (!is_on(config, "do_resize") || !is_known) return;
  const Json crop = field(config, "do_center_crop") == true ? field(config, "crop_size") : Json();
  const Json share = field(config, "crop_pct");
  const Json longest = size.is_number() ? field(config, "max_size") : field(size, "longest_edge");
  const std::string kind =
      field(config, "image_processor_type").dump() + field(config, "feature_extractor_type").dump();
  const bool squares =
      mentions(kind, {"\"vit", "deit", "beit"}) || (crop.is_null() && share.is_null());
  const bool is_shortest =
      size.contains("shortest_edge") || (size.is_number() && (!squares || !longest.is_null()));
  auto [width, height] =
      width_and_height(size.is_object() ? size.value("shortest_edge", size) : size);

  constexpr double kNeverCropped = 384;  // ConvNeXt's rule.
  settings["resize"] = is_shortest ? "cover" : has("max_width") ? "corner" : "stretch";
  settings["crop"] = "1";
  if (!crop.is_null()) {
    settings["crop"] = format("{}", std::min(width_and_height(crop).first / width, 1.0));
    std::tie(width, height) = width_and_height(crop);
  } else if (!share.is_null()) {
    settings["crop"] = width < kNeverCropped ? share.dump() : "1";
    if (width >= kNeverCropped) settings["resize"] = "stretch";
  } else if (!longest.is_null()) {
    settings["resize"] = "fit";
    width = longest;
  }
  settings["size"] = format("{}x{}", width, height);
}

Settings of_preprocessor(const Json& config) {
  constexpr int kPillowBicubic = 3;
  Settings settings{
      {"filter", field(config, "resample") == kPillowBicubic ? "bicubic" : "bilinear"},
      {"channels", field(config, "do_flip_channel_order") == true ? "bgr" : "rgb"},
      {"range", "1"},
      {"mean", "0"},
      {"std", "1"}};
  const Json factor = is_on(config, "do_rescale") ? field(config, "rescale_factor") : Json(1);
  if (!factor.is_null()) settings["range"] = format("{:.6g}", 255 * factor.get<double>());
  if (is_on(config, "do_normalize") && config.contains("image_mean")) {
    settings["mean"] = list_text(config.at("image_mean"));
    settings["std"] = list_text(config.at("image_std"));
  }
  add_geometry(config, settings);
  return settings;
}

Settings of_model(const Json& config) {
  Settings settings;
  if (field(config, "problem_type") == "multi_label_classification")
    settings["scores"] = "independent";
  // timm keeps its preprocessing here.
  if (const Json timm = field(config, "pretrained_cfg"); timm.contains("input_size"))
    settings.insert({{"size", format("{}x{}", timm.at("input_size").at(2).dump(),
                                     timm.at("input_size").at(1).dump())},
                     {"resize", field(timm, "crop_mode") == "squash" ? "stretch" : "cover"},
                     {"crop", format("{}", timm.value("crop_pct", 0.875))},
                     {"filter", timm.value("interpolation", "bicubic")},
                     {"channels", "rgb"},
                     {"range", "1"},
                     {"mean", list_text(timm.at("mean"))},
                     {"std", list_text(timm.at("std"))}});
  return settings;
}

// Ultralytics writes Python's text for each entry.
Settings of_metadata(const Settings& metadata) {
  Settings settings;
  if (!metadata.contains("imgsz") || !metadata.contains("task")) return settings;
  const std::vector<std::string> sides = split(metadata.at("imgsz"), "[,]");
  if (sides.size() == 4) settings["size"] = sides[2] + 'x' + sides[1];
  if (metadata.at("task") == "classify")
    settings.insert({{"crop", "1"}, {"mean", "0"}, {"std", "1"}});
  return settings;
}

}  // namespace

std::optional<std::string> file_beside(const Network& network, const std::string& name) {
  std::error_code ignored;
  const auto folder = std::filesystem::absolute(network.file, ignored).parent_path();
  if (is_regular_file(folder / name, ignored)) return folder / name;
  if (folder.filename() == "onnx" && is_regular_file(folder.parent_path() / name, ignored))
    return folder.parent_path() / name;
  return std::nullopt;
}

Settings configured_settings(const Network& network) {
  Settings settings;
  if (network.is_darknet) return settings;
  if (const auto path = file_beside(network, "preprocessor_config.json"))
    settings = read_json(*path, of_preprocessor);
  if (const auto path = file_beside(network, "config.json"))
    settings.merge(read_json(*path, of_model));
  settings.merge(of_metadata(network.metadata));
  return settings;
}

std::vector<std::string> labels_in_json(const std::string& path) {
  return read_json(path, [](Json names) {
    constexpr size_t kMostClasses = 1 << 20;
    for (const char* key : {"id2label", "label_names"})
      if (names.contains(key)) names = Json(names.at(key));
    std::vector<std::string> labels;
    for (const auto& item : names.items()) {
      const std::string_view key = item.key();
      size_t index = kMostClasses;
      std::from_chars(key.begin(), key.end(), index);
      if (index >= kMostClasses) continue;
      labels.resize(std::max(labels.size(), index + 1));
      // Keras lists a WordNet identifier before each name.
      const Json& name = item.value();
      labels[index] = name.is_array() && !name.empty() ? name.back() : name;
    }
    return labels;
  });
}

}  // namespace keel::vision
