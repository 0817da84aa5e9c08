#include "vision/pipelines/head_choice.h"

#include <algorithm>

#include "vision/model/configuration.h"
#include "vision/model/ultralytics.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr int64_t kCocoClasses = 80;
// Models that suppress their own boxes give no more, and those that do not give far more.
constexpr int64_t kMostQueries = 1000;

// Of a model whose first output has all that there is to know of each box.
const char* suggest_for_table(const Network& network, std::optional<Size> size, int64_t classes) {
  const Port& table = network.outputs.front();
  const int64_t width = table.from_end(0);
  const int64_t rows = table.from_end(1);
  const bool is_short = rows > 0 && rows <= kMostQueries;
  if (table.shape.size() == 2) return width == 7 ? "yolov7" : width == 6 ? "yolov10" : nullptr;
  // A depth map or a mask has a number for each pixel.
  if (table.shape.size() != 3 || size == Size{width, rows}) return nullptr;
  if (width == 6 && is_short && (rows % 50 == 0 || classes > 2)) return "yolov10";
  if (width == classes + 4 && is_short) return "queries";
  if (width != classes + 5 && (rows == classes + 4 || width < 0 || (rows > 4 && rows < width)))
    return "yolov8";
  int64_t cells = 0;
  for (const int64_t stride : kGridStrides)
    if (size) cells += (size->width / stride) * (size->height / stride);
  // YOLOv6 has one box to a cell too, but decodes them itself.
  return rows == cells && table.name != "outputs" ? "yolox" : width > 5 ? "yolov5" : nullptr;
}

const char* suggest(const Network& network, int64_t labels) {
  const auto layout = Layout::of(network.inputs.front());
  const bool has_lists = network.outputs.size() >= 3 && network.find_output({is_boxes});
  if (has_lists &&
      (network.find_output({named("detection_boxes")}) || (layout && layout->has_channels_last)))
    return "tensorflow";
  if (has_lists && network.find_output({is_integers, named("label"), named("class")}))
    return network.inputs.size() > 1                                            ? "rt-detr"
           : network.outputs[*network.find_output({is_boxes})].shape.size() > 2 ? "lists"
                                                                                : "torchvision";
  if (const auto pair = find_boxes_and_scores(network)) {
    const Port& scores = network.outputs[pair->second];
    const int64_t classes = scores.from_end(0);
    const int64_t rows = scores.from_end(1);
    const bool is_named = mentions(scores.name, {"logits", "labels"});
    if (!is_named && (mentions(scores.name, {"score", "conf"}) || rows < 0 || rows > kMostQueries))
      return (labels > 0 ? labels + 1 == classes : classes == 2 || classes == 21) ? "ssd" : "boxes";
    const bool has_no_object = classes == 92 || (labels > 0 ? labels + 1 == classes : rows <= 100);
    return has_no_object ? "detr" : "detr-sigmoid";
  }
  if (!network.outputs.front().is_float()) return nullptr;
  return suggest_for_table(network, layout ? layout->size : std::nullopt,
                           labels > 0 ? labels : kCocoClasses);
}

void read_darknet(const Network& network, Choices& choices) {
  if (network.outputs.front().shape.size() != 3) network.refuse("has no [yolo] or [region] layer");
  const bool keeps_shape = !is_among(network.says("letter_box"), {"", "0"});
  choices.know({{"head", "darknet"}, {"resize", keeps_shape ? "letterbox" : "stretch"}});
}

// RT-DETR's rows had a score for each class until partway through version 8.4, and have had one
// score and a class since. With two classes, both have six numbers.
void read_rt_detr(const Ultralytics& model, int64_t width, Choices& choices) {
  if (width != 6 || model.classes != 2 || !model.head.empty())
    choices.know({{"head", width == 6 ? "top-queries" : "queries"}});
  else
    choices.guess(
        {{"head", model.version >= std::vector<int64_t>{8, 4} ? "top-queries" : "queries"}});
}

void read_ultralytics(const Network& network, const Ultralytics& model, Choices& choices) {
  if (choices.is_given("head")) return;
  if (!is_among(model.task, {"detect", "segment", "pose", "obb"}))
    network.refuse(format("is for the task \"{}\", and so finds no objects", model.task));
  const Port& table = network.outputs.front();
  if (model.is_rt_detr) return read_rt_detr(model, table.from_end(0), choices);
  if (!is_among(model.head,
                {"", "Detect", "v10Detect", "WorldDetect", "YOLOEDetect", "Segment", "Segment26",
                 "YOLOESegment", "YOLOESegment26", "Pose", "Pose26", "OBB", "OBB26"}))
    network.refuse(format(
        "has the head \"{}\", which Keel does not know; give its form with --head", model.head));
  choices.know({{"units", "pixels"}});
  // Older versions do not say whether a model is end to end, but the shape of its rows does.
  const int64_t extra = numbers_after_classes(network);
  if (!model.chooses_boxes && table.from_end(1) == 4 + model.classes + extra)
    choices.know({{"head", "yolov8"}});
  else if (model.chooses_boxes || (!model.head.empty() && table.from_end(0) == 6 + extra))
    choices.know({{"head", "yolov10"}});
}

// The families of transformers differ in how their logits are read.
void read_model_type(const Network& network, Choices& choices) {
  const Field type = attached_json(network, "config.json")["model_type"];
  if (!type || choices.is_given("head") || !network.find_output({named("logits")}) ||
      !find_boxes_and_scores(network))
    return;
  if (is_among(type.text(), {"detr", "table-transformer", "yolos"}))
    choices.know({{"head", "detr"}});
  else if (is_among(type.text(), {"conditional_detr", "dab-detr", "deformable_detr", "d_fine",
                                  "deimv2", "lw_detr", "rf_detr", "rt_detr", "rt_detr_v2",
                                  "pp_doclayout_v2", "pp_doclayout_v3"}))
    choices.know({{"head", "detr-sigmoid"}});
  else
    fail(KEEL_UNSUPPORTED, "{} is {}, whose head Keel does not know; give its form with --head",
         type.place(), type.json());
}

}  // namespace

const Head& choose_head(const Network& network, int64_t labels, Choices& choices) {
  if (network.is_darknet)
    read_darknet(network, choices);
  else if (const std::optional<Ultralytics> exported = Ultralytics::of(network))
    read_ultralytics(network, *exported, choices);
  else
    read_model_type(network, choices);
  if (const char* name = suggest(network, labels)) choices.guess({{"head", name}});
  if (!choices.find("head"))
    network.refuse(
        "is no detector of a form that Keel knows; `keel detect --help` lists those of --head");
  std::vector<std::string> names;
  for (const Head& head : all_heads()) names.emplace_back(head.name);
  const Head& head = *std::ranges::find(all_heads(), choices.one_of("head", names), &Head::name);
  const std::vector<std::string> words = split(head.usual_settings, " ");
  for (size_t i = 0; i < words.size(); i += 2) choices.guess({{words[i], words[i + 1]}});
  return head;
}

}  // namespace keel::vision
