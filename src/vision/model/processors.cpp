#include "vision/model/processors.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

using Fit = Geometry::Fit;
using Colour = std::array<double, 3>;

constexpr int64_t kLongestSide = 1 << 14;

// A configuration over its class's defaults. A key that is null stays null, as in transformers.
struct Keys {
  Field operator[](const std::string& key) const {
    return given[key].is_present() || !defaults[key] ? given[key] : defaults[key];
  }

  Field given;
  Field defaults;
};

// What a processor does to an image.
struct Recipe {
  Geometry geometry;
  std::string filter;
  bool is_bgr = false;
  double range = 255;
  Colour mean{0, 0, 0};
  Colour deviation{1, 1, 1};
  bool pads_after_normalising = false;
  Field unread;  // A key that asks for a geometry that Keel does not have.
};

int64_t side_of(const Field& field) { return field.whole_number(1, kLongestSide); }
Size square(int64_t side) { return {side, side}; }

Size size_of(const Field& size) {
  if (size.is_list()) return {side_of(size.at(1)), side_of(size.at(0))};
  if (size.is_object()) return {side_of(size["width"]), side_of(size["height"])};
  return square(side_of(size));
}

// One number stands for all channels.
Colour colour_of(const Field& field) {
  if (!field.is_list()) return {field.number(), field.number(), field.number()};
  if (field.size() == 1) return colour_of(field.at(0));
  if (field.size() != 3) field.refuse("one number, or three");
  return {field.at(0).number(), field.at(1).number(), field.at(2).number()};
}

std::string text_of(const Colour& colour) {
  return format("{},{},{}", colour[0], colour[1], colour[2]);
}

// The size of which a crop to `size` keeps that share.
Size before_crop(Size size, double share) {
  return {static_cast<int64_t>(static_cast<double>(size.width) / share),
          static_cast<int64_t>(static_cast<double>(size.height) / share)};
}

double share_of(const Field& field) {
  if (!(field.number() >= 0.01 && field.number() <= 2)) field.refuse("a share from 0.01 to 2");
  return field.number();
}

void read_size(const Keys& keys, bool is_number_a_square, const Field& max_size, Recipe& recipe) {
  const Field size = keys["size"];
  const Field shortest = size.is_number() && !is_number_a_square ? size : size["shortest_edge"];
  const Field longest = size.is_number() ? max_size : size["longest_edge"];
  Geometry& geometry = recipe.geometry;
  if (shortest) {
    geometry.fit = longest ? Fit::Edges : Fit::Cover;
    geometry.bounds = {side_of(longest ? longest : shortest), side_of(shortest)};
    geometry.bounds.height = std::min(geometry.bounds.height, geometry.bounds.width);
  } else if (size["max_width"]) {
    geometry.fit = Fit::Inside;
    geometry.bounds = {side_of(size["max_width"]), side_of(size["max_height"])};
    geometry.rounding = Geometry::Rounding::Truncated;
  } else if (size.is_object() && !size["width"] && !size["height"]) {
    recipe.unread = size;
  } else {
    geometry.fit = Fit::Stretch;
    geometry.bounds = size_of(size);
  }
}

void ignore_longest_edge(Geometry& geometry) {
  if (geometry.fit != Fit::Edges) return;
  geometry.fit = Fit::Cover;
  geometry.bounds = square(geometry.bounds.height);
}

// What each of these classes does otherwise than the rest, after `size` has been read.

void convnext(const Keys& keys, Recipe& recipe) {
  constexpr int64_t kNeverCropped = 384;
  Geometry& geometry = recipe.geometry;
  ignore_longest_edge(geometry);
  if (geometry.fit != Fit::Cover) {
    if (geometry.fit != Fit::None) recipe.unread = keys["size"];
  } else if (geometry.bounds.width >= kNeverCropped) {
    geometry.fit = Fit::Stretch;
  } else {
    geometry.window = geometry.bounds;
    geometry.bounds = before_crop(geometry.bounds, share_of(keys["crop_pct"]));
  }
}

void poolformer(const Keys& keys, Recipe& recipe) {
  Geometry& geometry = recipe.geometry;
  if (!keys["crop_pct"]) return;
  ignore_longest_edge(geometry);
  if (geometry.fit > Fit::Cover) return;
  if (geometry.bounds.width == geometry.bounds.height) geometry.fit = Fit::Cover;
  geometry.bounds = before_crop(geometry.bounds, share_of(keys["crop_pct"]));
}

void levit(const Keys&, Recipe& recipe) {
  ignore_longest_edge(recipe.geometry);
  Size& bounds = recipe.geometry.bounds;
  if (recipe.geometry.fit == Fit::Cover)
    bounds = square(static_cast<int64_t>(256.0 / 224 * static_cast<double>(bounds.width)));
}

void perceiver(const Keys& keys, Recipe& recipe) {
  if (!keys["do_center_crop"].flag()) return;
  const Size size = size_of(keys["size"]);
  const Size crop = size_of(keys["crop_size"]);
  if (size.width > crop.width || size.height > crop.height) recipe.unread = keys["crop_size"];
  recipe.geometry.centre_shares = {
      static_cast<double>(size.width) / static_cast<double>(crop.width),
      static_cast<double>(size.height) / static_cast<double>(crop.height)};
}

void textnet(const Keys& keys, Recipe& recipe) {
  ignore_longest_edge(recipe.geometry);
  if (recipe.geometry.fit != Fit::None) recipe.geometry.step = side_of(keys["size_divisor"]);
}

void yolos(const Keys&, Recipe& recipe) {
  if (recipe.geometry.fit == Fit::Edges) recipe.geometry.step = -16;
}

void mobilevit(const Keys& keys, Recipe& recipe) {
  recipe.is_bgr = keys["do_flip_channel_order"].flag();
}

void efficientnet(const Keys& keys, Recipe& recipe) {
  if (keys["do_rescale"].flag() && keys["rescale_offset"].flag())
    for (double& mean : recipe.mean) ++mean;
  if (!keys["include_top"].flag()) return;
  const Colour again = colour_of(keys["image_std"]);
  std::ranges::transform(recipe.deviation, again, recipe.deviation.begin(), std::multiplies());
}

void lcnet(const Keys& keys, Recipe& recipe) {
  recipe.is_bgr = true;
  std::ranges::reverse(recipe.mean);
  std::ranges::reverse(recipe.deviation);
  Geometry& geometry = recipe.geometry;
  if (geometry.fit == Fit::None || !keys["resize_short"]) return;
  geometry.fit = Fit::Cover;
  geometry.bounds = square(side_of(keys["resize_short"]));
  geometry.rounding = Geometry::Rounding::Nearest;
  if (keys["size_divisor"]) geometry.step = side_of(keys["size_divisor"]);
}

void without_antialiasing(const Keys&, Recipe& recipe) {
  if (recipe.filter == "bilinear") recipe.filter = "linear";
  if (recipe.filter == "bicubic") recipe.filter = "torch-cubic";
}

// It rounds only once.
void doclayout_v4(const Keys& keys, Recipe& recipe) {
  if (recipe.filter == "bicubic") recipe.filter = "cubic";
  without_antialiasing(keys, recipe);
}

void dinov3(const Keys&, Recipe& recipe) { recipe.geometry.keeps_fractions = true; }

void rf_detr(const Keys& keys, Recipe& recipe) {
  recipe.geometry.keeps_fractions = true;
  without_antialiasing(keys, recipe);
}

void owlv2(const Keys& keys, Recipe& recipe) {
  recipe.filter = "gaussian";
  recipe.geometry.is_made_square = true;
  if (!keys["do_pad"].flag()) recipe.unread = keys["do_pad"];
  if (recipe.geometry.bounds.width != recipe.geometry.bounds.height) recipe.unread = keys["size"];
}

void dpt(const Keys& keys, Recipe& recipe) {
  Geometry& geometry = recipe.geometry;
  if (keys["do_pad"].flag() && keys["size_divisor"]) recipe.unread = keys["do_pad"];
  if (geometry.fit == Fit::None) return;
  if (geometry.fit != Fit::Stretch) recipe.unread = keys["size"];
  const int64_t step = side_of(keys["ensure_multiple_of"]);
  if (keys["keep_aspect_ratio"].flag()) {
    geometry.fit = Fit::Closest;
    geometry.step = step;
    return;
  }
  for (int64_t* side : {&geometry.bounds.width, &geometry.bounds.height})
    *side =
        step * std::max(std::llrint(static_cast<double>(*side) / static_cast<double>(step)), 1LL);
}

// It mirrors the image into its padding. `upscale` needs only its colours.
void swin2sr(const Keys& keys, Recipe& recipe) {
  if (keys["do_pad"].flag()) recipe.unread = keys["do_pad"];
}

// For a configuration that names no class, each key means what it does wherever it occurs.
void unnamed(const Keys& keys, Recipe& recipe) {
  mobilevit(keys, recipe);
  if (keys["crop_pct"]) (keys["do_center_crop"].flag() ? poolformer : convnext)(keys, recipe);
}

// The steps that a class takes if its keys ask for them. The others it ignores.
enum Steps : uint8_t { kCrops = 1, kNormalises = 2, kPads = 4, kAll = 7 };

struct Processor {
  const char* names;        // Without "ImageProcessor", and with blanks between them.
  const char* model_types;  // Those of config.json that take it, where no class is named.
  const char* colours;      // This and the next are the class's defaults, as members of JSON.
  const char* defaults;
  int steps = kAll;
  void (*adjust)(const Keys&, Recipe&) = nullptr;
};

constexpr const char* kHalves = R"("do_normalize":true,"image_mean":0.5,"image_std":0.5)";
constexpr const char* kUnchanged = R"("do_normalize":true,"image_mean":0,"image_std":1)";
constexpr const char* kImageNet =
    R"("do_normalize":true,"image_mean":[0.485,0.456,0.406],"image_std":[0.229,0.224,0.225])";
constexpr const char* kClip = R"("do_normalize":true,"image_mean":[0.48145466,0.4578275,0.40821073],
                                 "image_std":[0.26862954,0.26130258,0.27577711])";
constexpr const char* kEdge224 =
    R"("size":{"shortest_edge":224},"resample":3,"do_center_crop":true,"crop_size":224)";
constexpr const char* kEdge256 =
    R"("size":{"shortest_edge":256},"do_center_crop":true,"crop_size":224)";
constexpr const char* kDetr =
    R"("size":{"shortest_edge":800,"longest_edge":1333},"max_size":1333,"do_pad":true)";

constexpr Processor kProcessors[] = {
    {"ViT", "vit vit_mae vit_msn dinat ijepa swiftformer swin swinv2", kHalves, R"("size":224)"},
    {"Siglip", "siglip", kHalves,
     R"("size":{"height":224,"width":224},"default_to_square":false,"resample":3)"},
    {"Gemma3", "shieldgemma2", kHalves, R"("size":224)", kNormalises},
    {"Pvt", "pvt pvt_v2", kImageNet, R"("size":224,"resample":3)"},
    {"Blip", "blip blip-2", kClip, R"("size":384,"resample":3)"},
    {"Tipsv2", "tipsv2", kUnchanged, R"("size":448,"do_normalize":false)"},
    {"DINOv3ViT", "dinov3_vit", kImageNet, R"("size":224)", kCrops | kNormalises, dinov3},
    {"DPT", "dpt depth_anything", kHalves, R"("size":384,"resample":3,"ensure_multiple_of":1)",
     kCrops | kNormalises, dpt},
    {"Segformer", "segformer upernet", kImageNet, R"("size":512)", kNormalises},
    {"DeiT", "deit", kHalves, R"("size":256,"resample":3,"do_center_crop":true,"crop_size":224)"},
    {"Beit", "beit data2vec-vision", kHalves, R"("size":224,"resample":3,"crop_size":224)",
     kCrops | kNormalises},
    {"CLIP ChineseCLIP Bit", "clip chinese_clip altclip metaclip_2 bit dinov2 focalnet hiera",
     kClip, kEdge224},
    {"MobileNetV1", "mobilenet_v1", kHalves, kEdge256},
    {"MobileNetV2", "mobilenet_v2", kHalves, kEdge256, kCrops | kNormalises},
    {"MobileViT", "mobilevit mobilevitv2", kUnchanged,
     R"("size":{"shortest_edge":224},"resample":3,"do_center_crop":true,"crop_size":256,
        "do_flip_channel_order":true)",
     kCrops, mobilevit},
    {"ConvNext", "convnext convnextv2 cvt regnet resnet", kHalves,
     R"("size":{"shortest_edge":384},"resample":3,"crop_pct":0.875)", kCrops | kNormalises,
     convnext},
    {"EfficientNet", "efficientnet align", kHalves,
     R"("size":346,"resample":3,"crop_size":289,"include_top":true)", kCrops | kNormalises,
     efficientnet},
    {"Levit", "levit", kImageNet, kEdge224, kAll, levit},
    {"PoolFormer", "poolformer", kImageNet,
     R"("size":{"shortest_edge":224},"resample":3,"do_center_crop":true,"crop_size":224,
        "crop_pct":0.9)",
     kAll, poolformer},
    {"Perceiver", "perceiver", kImageNet,
     R"("size":224,"resample":3,"do_center_crop":true,"crop_size":256)", kNormalises, perceiver},
    {"TextNet", "textnet", kImageNet,
     R"("size":{"shortest_edge":640},"crop_size":224,"size_divisor":32)", kCrops | kNormalises,
     textnet},
    {"PPLCNet", "pp_lcnet",
     R"("do_normalize":true,"image_mean":[0.406,0.456,0.485],"image_std":[0.225,0.224,0.229])",
     R"("size":256,"resize_short":256,"do_center_crop":true,"crop_size":224)", kCrops | kNormalises,
     lcnet},
    {"Detr ConditionalDetr DeformableDetr GroundingDino",
     "detr table-transformer conditional_detr deformable_detr lw_detr grounding-dino", kImageNet,
     kDetr, kNormalises | kPads},
    {"Yolos", "yolos", kImageNet, kDetr, kNormalises | kPads, yolos},
    {"RfDetr", "rf_detr", kImageNet, kDetr, kNormalises | kPads, rf_detr},
    {"RTDetr", "rt_detr rt_detr_v2 d_fine deimv2", kImageNet, R"("size":640,"do_normalize":false)",
     kNormalises | kPads},
    {"PPDocLayoutV2 PPDocLayoutV3", "pp_doclayout_v2 pp_doclayout_v3", kUnchanged,
     R"("size":800,"resample":3)", kAll, without_antialiasing},
    {"PPDocLayoutV4", "pp_doclayout_v4", kUnchanged, R"("size":800,"resample":3)", kAll,
     doclayout_v4},
    {"OwlViT", "owlvit", kClip, R"("size":768,"resample":3,"crop_size":768)"},
    {"Owlv2", "owlv2", kClip, R"("size":960,"do_pad":true)", kNormalises, owlv2},
    {"Swin2SR", "swin2sr", kUnchanged, R"("do_resize":false,"do_pad":true)", 0, swin2sr},
};
constexpr Processor kUnnamed{"", "", R"("do_normalize":true)", R"("resample":2)", kAll, unnamed};

bool has_word(const char* words, const std::string& word) {
  return !word.empty() && std::ranges::count(split(words, " "), word) > 0;
}

// A key that is not known may change the pixels, unless it turns a step off. With no class to go
// by, any other false may matter too, as that of `antialias` would.
bool is_understood(const Field& given, const std::string& key, bool names_class) {
  constexpr const char* kCommon =
      "do_resize size max_size default_to_square resample do_center_crop crop_size crop_pct "
      "do_rescale rescale_factor do_normalize image_mean image_std do_pad pad_size "
      "do_flip_channel_order";
  constexpr const char* kOfSomeClasses =
      "include_top rescale_offset size_divisor resize_short do_flip_channels rescale "
      "pad_and_return_pixel_mask keep_aspect_ratio ensure_multiple_of";
  constexpr const char* kWithoutEffect =
      "image_processor_type feature_extractor_type processor_class transformers_version "
      "do_convert_rgb data_format input_data_format device return_tensors disable_grouping "
      "image_seq_length format do_convert_annotations return_segmentation_masks do_reduce_labels "
      "reduce_labels num_labels ignore_index";
  if (key == "auto_map")
    return !mentions(given[key].json(), {"imageprocessor", "featureextractor"});
  const bool is_of_some = has_word(kOfSomeClasses, key);
  const bool is_off =
      given[key].json() == "false" && (names_class || is_of_some || key.starts_with("do_"));
  return key.starts_with('_') || !given[key] || is_off || has_word(kCommon, key) ||
         has_word(kWithoutEffect, key) || (names_class && is_of_some);
}

// The backends of a class, and its former name, mean the same.
std::string family_of(std::string name) {
  for (const std::string_view suffix : {"Fast", "Pil", "ImageProcessor", "FeatureExtractor"})
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  return name;
}

const Processor* find_processor(const char* Processor::* column, const std::string& word) {
  const Processor* found = std::ranges::find_if(
      kProcessors, [&](const Processor& processor) { return has_word(processor.*column, word); });
  return found == std::end(kProcessors) ? nullptr : found;
}

Recipe recipe_of(const Processor& processor, const Keys& keys) {
  constexpr const char* kPillowFilters[] = {"nearest", "lanczos", "bilinear",
                                            "bicubic", "box",     "hamming"};
  const auto takes = [&](Steps step, const char* key) {
    return (processor.steps & step) != 0 && keys[key].flag();
  };
  Recipe recipe;
  Geometry& geometry = recipe.geometry;
  recipe.filter =
      keys["resample"] ? kPillowFilters[keys["resample"].whole_number(0, 5)] : "bilinear";
  if (keys["do_rescale"].flag()) recipe.range *= keys["rescale_factor"].number();
  if (takes(kNormalises, "do_normalize") && keys["image_mean"].is_present()) {
    recipe.mean = colour_of(keys["image_mean"]);
    recipe.deviation = colour_of(keys["image_std"]);
  }

  const bool is_number_a_square =
      keys["default_to_square"] ? keys["default_to_square"].flag()
      : &processor == &kUnnamed
          ? !keys["do_center_crop"].flag() && !keys["crop_pct"] && !keys["max_size"]
          : keys.defaults["size"].is_number();
  const bool has_max_size = &processor == &kUnnamed || keys.defaults["max_size"];
  if (keys["do_resize"].flag() && keys["size"].is_present())
    read_size(keys, is_number_a_square, has_max_size ? keys["max_size"] : Field(), recipe);
  if (processor.adjust) processor.adjust(keys, recipe);

  // Keel has one window, and so cannot crop twice or pad what it has cropped.
  const auto put_in_window = [&](const Field& size, Geometry::Anchor anchor) {
    if (geometry.window == size_of(size)) return;
    if (geometry.window) recipe.unread = size;
    geometry.window = size_of(size);
    geometry.anchor = anchor;
    recipe.pads_after_normalising = anchor == Geometry::Anchor::Corner;
  };
  if (takes(kCrops, "do_center_crop")) put_in_window(keys["crop_size"], Geometry::Anchor::Centre);
  if (takes(kPads, "do_pad") && keys["pad_size"])
    put_in_window(keys["pad_size"], Geometry::Anchor::Corner);
  if (!geometry.window && geometry.fit == Fit::Stretch) geometry.window = geometry.bounds;
  return recipe;
}

void leave_to_user(const Field& field, std::initializer_list<std::string_view> keys,
                   Choices& choices) {
  choices.leave_to_user(keys,
                        format("{} is {}, which Keel does not know", field.place(), field.json()));
}

}  // namespace

std::optional<Geometry> read_processor(const Field& given, const Field& config, Choices& choices) {
  Field type;
  for (const Field& named : {config["image_processor_type"], given["feature_extractor_type"],
                             given["image_processor_type"]})
    if (named) type = named;
  const std::string family = type ? family_of(type.text()) : "";
  if (family == "TimmWrapper" || (!type && timm_part_of(given)))
    for (const Field& part : {given["data_config"], timm_part_of(given), timm_part_of(config)})
      if (part) return read_timm(part, choices);

  const Field model_type = config["model_type"];
  const Processor* processor =
      type ? find_processor(&Processor::names, family)
           : find_processor(&Processor::model_types, model_type ? model_type.text() : "");
  if (type && !processor) {
    leave_to_user(type, {"resize", "mean", "std"}, choices);
    return std::nullopt;
  }
  for (const std::string& key : given.keys())
    if (!is_understood(given, key, processor != nullptr))
      leave_to_user(given[key], {"resize", "mean", "std"}, choices);
  if (!processor) processor = &kUnnamed;

  // Of a repeated key, the last counts.
  const std::string defaults =
      format(R"({{"do_resize":true,"do_rescale":true,"rescale_factor":{},{},{}}})", 1.0 / 255,
             processor->colours, processor->defaults);
  const Keys keys{given, Field::parse(defaults, format("{}'s defaults", processor->names))};
  const Recipe recipe = recipe_of(*processor, keys);
  choices.know({{"filter", recipe.filter},
                {"channels", recipe.is_bgr ? "bgr" : "rgb"},
                {"range", format("{:.9g}", recipe.range)},
                {"fill", recipe.pads_after_normalising ? "mean" : "0"}});
  if (keys["image_mean"].is_present() || !keys["do_normalize"].flag())
    choices.know({{"mean", text_of(recipe.mean)}, {"std", text_of(recipe.deviation)}});
  if (recipe.unread.is_present()) {
    choices.leave_to_user({"resize"}, format("Keel cannot follow {} for {}", recipe.unread.place(),
                                             type ? type.text() : "this model's processor"));
    return std::nullopt;
  }
  if (keys["do_resize"].flag() && !keys["size"].is_present()) return std::nullopt;
  return recipe.geometry;
}

Field timm_part_of(const Field& config) {
  // Its first models on the Hub have these keys at the top.
  return config["architecture"] && config["input_size"] ? config : config["pretrained_cfg"];
}

std::optional<Geometry> read_timm(const Field& pretrained, Choices& choices) {
  constexpr const char* kDefaults =
      R"({"input_size":[3,224,224],"interpolation":"bicubic","crop_pct":0.875,"crop_mode":"center",
          "mean":[0.485,0.456,0.406],"std":[0.229,0.224,0.225]})";
  const Field defaults = Field::parse(kDefaults, "timm's defaults");
  const auto value = [&](const char* key) {
    return pretrained[key] ? pretrained[key] : defaults[key];
  };
  choices.know({{"channels", "rgb"},
                {"range", "1"},
                {"mean", text_of(colour_of(value("mean")))},
                {"std", text_of(colour_of(value("std")))}});
  const std::string filter = value("interpolation").text();
  if (is_among(filter, {"nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"}))
    choices.know({{"filter", filter}});
  else
    leave_to_user(value("interpolation"), {"filter"}, choices);

  const std::string mode = value("crop_mode").text();
  if (!is_among(mode, {"center", "squash", "border"}))
    leave_to_user(value("crop_mode"), {"resize"}, choices);
  choices.know({{"fill", mode == "border" ? "mean" : "0"}});
  Geometry geometry;
  geometry.fit = mode == "squash" ? Fit::Stretch : mode == "border" ? Fit::Inside : Fit::Cover;
  geometry.window = {side_of(value("input_size").at(2)), side_of(value("input_size").at(1))};
  geometry.bounds = before_crop(*geometry.window, share_of(value("crop_pct")));
  if (mode == "border" || geometry.bounds.width != geometry.bounds.height)
    geometry.rounding = Geometry::Rounding::Nearest;
  geometry.anchor = Geometry::Anchor::EvenCentre;
  return geometry;
}

}  // namespace keel::vision
