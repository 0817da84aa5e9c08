#include "vision/model/ultralytics.h"

#include <charconv>
#include <tuple>

#include "vision/text.h"

namespace keel::vision {
namespace {

std::vector<int64_t> numbers_in(const std::string& text) {
  std::vector<int64_t> numbers;
  for (const std::string& part : split(text, "[(,.)]"))
    if (uint16_t number = 0;
        std::from_chars(part.data(), part.data() + part.size(), number).ec == std::errc())
      numbers.push_back(number);
  return numbers;
}

bool was_exported_with(const Network& network, std::string_view option) {
  return mentions(network.says("args"),
                  {format("'{}': true", option), format("\"{}\": true", option)});
}

}  // namespace

std::optional<Ultralytics> Ultralytics::of(const Network& network) {
  const std::vector<int64_t> sides = numbers_in(network.says("imgsz"));
  Ultralytics model;
  model.task = network.says("task");
  if (model.task.empty() || (sides.empty() && network.says("author") != "Ultralytics"))
    return std::nullopt;
  model.head = network.says("head");
  if (!sides.empty() && sides.front() > 0 && sides.back() > 0)
    model.size = {sides.back(), sides.front()};
  if (const std::vector<int64_t> stride = numbers_in(network.says("stride"));
      !stride.empty() && was_exported_with(network, "dynamic"))
    model.dynamic_stride = stride.back();
  model.version = numbers_in(network.says("version"));
  model.classes = std::ssize(class_names_in_metadata(network));
  if (const std::vector<int64_t> shape = numbers_in(network.says("kpt_shape")); shape.size() == 2)
    std::tie(model.keypoints, model.keypoint_numbers) = std::pair(shape[0], shape[1]);
  // The description ends with the path of the training data, which may have any name.
  const std::string description = network.says("description");
  model.is_rt_detr = mentions(
      model.head.empty() ? description.substr(0, description.find(" trained on")) : model.head,
      {"rtdetr", "rt-detr"});
  model.chooses_boxes =
      mentions(network.says("end2end"), {"true"}) || was_exported_with(network, "nms");
  return model;
}

std::optional<Geometry> Ultralytics::read_geometry(Choices& choices) const {
  if (task != "classify") {
    const bool stretches = is_rt_detr || task == "depth";
    choices.know(
        {{"resize", stretches ? "stretch" : "letterbox"}, {"filter", "linear"}, {"fill", "114"}});
    if (size) choices.know({{"size", format("{}x{}", size->width, size->height)}});
    if (stretches || !size || dynamic_stride == 0) return std::nullopt;
    Geometry letterbox;
    letterbox.fit = Geometry::Fit::Inside;
    letterbox.rounding = Geometry::Rounding::Nearest;
    letterbox.window = letterbox.bounds = *size;
    letterbox.window_step = dynamic_stride;
    return letterbox;
  }
  choices.know({{"filter", "bilinear"}, {"crop", "1"}});
  if (!size) return std::nullopt;
  Geometry geometry;
  geometry.fit = size->width == size->height ? Geometry::Fit::Cover : Geometry::Fit::Stretch;
  geometry.window = geometry.bounds = *size;
  geometry.anchor = Geometry::Anchor::EvenCentre;
  return geometry;
}

std::vector<std::string> class_names_in_metadata(const Network& network) {
  const std::string text = network.says("names");
  std::vector<std::string> names;
  for (size_t at = 0; (at = text.find_first_of("'\"", at)) != text.npos;) {
    const char quote = text[at++];
    std::string name;
    for (; at < text.size() && text[at] != quote; ++at) {
      if (text[at] == '\\' && is_among(text.substr(at + 1, 1), {"\\", "'", "\""})) ++at;
      name += text[at];
    }
    if (at++ >= text.size()) break;
    const bool is_key = text[at] == ':';
    if (!is_key) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace keel::vision
