#include "vision/pipelines/heads.h"

#include <algorithm>

#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr int64_t kCocoClasses = 80;
// Models that suppress their own boxes give no more, and those that do not give far more.
constexpr int64_t kMostQueries = 1000;
constexpr int64_t kGridStrides[] = {8, 16, 32};

using Test = Network::Test;

bool is_boxes(const Port& port) {
  return port.is_float() && port.shape.size() >= 2 && port.from_end(0) == 4;
}
bool is_table(const Port& port) { return port.is_float() && port.shape.size() >= 2; }
bool is_integers(const Port& port) { return !port.is_float() && port.from_end(0) != 1; }

Test named(const char* word) {
  return [=](const Port& port) {
    return mentions(port.name, {word}) && !mentions(port.name, {"raw_", "multiclass"});
  };
}

[[noreturn]] void misfit(const HeadContext& context) {
  context.network.refuse("does not have the outputs of that --head");
}

size_t require(const HeadContext& context, std::initializer_list<Test> tests,
               std::initializer_list<size_t> taken = {}) {
  const std::optional<size_t> found = context.network.find_output(tests, taken);
  if (!found) misfit(context);
  return *found;
}

// The first image's part of an output, in float32, with this many axes.
Value first_image(const HeadContext& context, size_t output, size_t rank) {
  Value x = cast(context.outputs[output], KEEL_FLOAT32);
  const Shape& shape = context.network.outputs[output].shape;
  if (shape.size() > rank) x = gather(x, x.graph->integers({0}, {}));
  return rank == 1                 ? reshape(x, {-1})
         : shape.size() > rank + 1 ? reshape(x, {-1, shape.back()})
                                   : x;
}

Value columns(const Value& table, int64_t begin, int64_t end = kEnd) {
  return slice(table, 1, begin, end);
}
Value column(const Value& table, int64_t index) {
  return reshape(columns(table, index, index + 1), {-1});
}

Value corners(const Value& centres, const Value& sizes) {
  return concat({centres - sizes * 0.5, centres + sizes * 0.5}, 1);
}
Value corners(const Value& table) { return corners(columns(table, 0, 2), columns(table, 2, 4)); }

// Exporters differ in whether boxes are in pixels or in shares of the image.
Value in_pixels(const HeadContext& context, const Value& boxes) {
  Graph& graph = *boxes.graph;
  const Value most = op("ReduceMax", {boxes}, {{"keepdims", int64_t{0}}});
  return boxes *
         op("Where", {op("Less", {most, graph.number(8)}), context.extent, graph.number(1)});
}

// The first output, whose rows have `width` numbers if that is not 0, and at least 5 otherwise.
Value table_of(HeadContext& context, int64_t width = 0) {
  const Port& port = context.network.outputs.front();
  if (!is_table(port) || port.shape.size() > 3 ||
      (width > 0 ? port.from_end(0) != width : port.from_end(0) < 5))
    misfit(context);
  return first_image(context, 0, 2);
}

// Segmentation and pose models have more numbers after the classes.
int64_t count_classes(HeadContext& context, int64_t after_box) {
  const Network& network = context.network;
  const auto task = network.metadata.find("task");
  const Port& masks = network.outputs.back();
  if (task != network.metadata.end() && task->second == "obb") misfit(context);
  if (task != network.metadata.end() && task->second == "pose" && context.labels > 0)
    return context.classes = std::min(context.labels, after_box);
  const bool has_masks = network.outputs.size() == 2 && masks.shape.size() == 4;
  context.classes = after_box - (has_masks ? masks.shape[1] : 0);
  if (context.classes < 1) misfit(context);
  return context.classes;
}

Candidates darknet(HeadContext& context) {
  table_of(context);
  Values tables;
  for (size_t i = 0; i < context.outputs.size(); ++i) tables.push_back(first_image(context, i, 2));
  const Value table = concat(tables, 0);
  context.classes = context.network.outputs.front().from_end(0) - 5;
  return {corners(table) * context.extent, columns(table, 5), {}};
}

Candidates yolov5(HeadContext& context) {
  const Value table = table_of(context);
  const int64_t classes = count_classes(context, context.network.outputs[0].from_end(0) - 5);
  return {in_pixels(context, corners(table)),
          columns(table, 5, 5 + classes) * columns(table, 4, 5),
          {}};
}

Candidates yolox(HeadContext& context) {
  Candidates candidates = yolov5(context);
  if (!context.size) fail(KEEL_INVALID_INPUT, "--head yolox needs a --resize to one size");
  std::vector<float> cells;
  for (const int64_t stride : kGridStrides)
    for (int64_t y = 0; y < context.size->height / stride; ++y)
      for (int64_t x = 0; x < context.size->width / stride; ++x)
        for (const int64_t number : {x, y, stride}) cells.push_back(static_cast<float>(number));
  const Value table = table_of(context);
  const Value grid = table.graph->floats(cells, {std::ssize(cells) / 3, 3});
  candidates.boxes =
      corners(columns(table, 0, 2) + columns(grid, 0, 2), op("Exp", {columns(table, 2, 4)})) *
      columns(grid, 2);
  return candidates;
}

Candidates yolov8(HeadContext& context) {
  const Port& port = context.network.outputs.front();
  if (!is_table(port) || port.shape.size() > 3) misfit(context);
  const int64_t classes = count_classes(context, port.from_end(1) - 4);
  const Value table = transpose(first_image(context, 0, 2), {1, 0});
  return {in_pixels(context, corners(table)), columns(table, 4, 4 + classes), {}};
}

Candidates yolov10(HeadContext& context) {
  const Value table = table_of(context);
  if (context.network.outputs.front().from_end(0) < 6) misfit(context);
  return {columns(table, 0, 4), column(table, 4), column(table, 5)};
}

Candidates yolov7(HeadContext& context) {
  const Value table = table_of(context, 7);
  return {columns(table, 1, 5), column(table, 6), column(table, 5)};
}

Candidates best_class_of_each(const Value& boxes, const Value& scores) {
  const Values best = scores.graph->node("TopK", {scores, scores.graph->integers({1})}, {}, 2);
  return {boxes, reshape(best[0], {-1}), reshape(best[1], {-1})};
}

Candidates queries(HeadContext& context) {
  const Value table = table_of(context);
  context.classes = context.network.outputs.front().from_end(0) - 4;
  return best_class_of_each(corners(table) * context.extent, columns(table, 4));
}

// The outputs of boxes, and of a score for each class.
std::optional<std::pair<size_t, size_t>> find_pair(const Network& network) {
  const auto named_boxes = [](const Port& port) {
    return is_boxes(port) && mentions(port.name, {"box", "dets"});
  };
  const auto boxes = network.find_output({named_boxes, is_boxes});
  const auto scores =
      boxes ? network.find_output({named("logits"), is_table}, {*boxes}) : std::nullopt;
  if (!scores || network.outputs[*scores].from_end(0) < 1) return std::nullopt;
  return std::pair(*boxes, *scores);
}

Candidates pair_of(HeadContext& context) {
  const auto found = find_pair(context.network);
  if (!found) misfit(context);
  context.classes = context.network.outputs[found->second].from_end(0);
  return {first_image(context, found->first, 2), first_image(context, found->second, 2), {}};
}

Candidates boxes(HeadContext& context) {
  const Candidates given = pair_of(context);
  return {in_pixels(context, given.boxes), given.scores, {}};
}

Candidates ssd(HeadContext& context) {
  Candidates candidates = boxes(context);
  std::vector<float> is_object(context.classes, 1);
  is_object.front() = 0;
  candidates.scores = candidates.scores * candidates.scores.graph->floats(is_object);
  return candidates;
}

// The last class is "no object".
Candidates detr(HeadContext& context) {
  const Candidates given = pair_of(context);
  return best_class_of_each(corners(given.boxes) * context.extent,
                            columns(op("Softmax", {given.scores}), 0, --context.classes));
}

// One query may be of several classes.
Candidates detr_sigmoid(HeadContext& context) {
  const Candidates given = pair_of(context);
  Graph& graph = *given.boxes.graph;
  const Values best = graph.node(
      "TopK", {reshape(op("Sigmoid", {given.scores}), {-1}), sizes_of(given.scores, 0, 1)}, {}, 2);
  const Value count = graph.integers({context.classes}, {});
  return {gather(corners(given.boxes) * context.extent, best[1] / count), best[0],
          op("Mod", {best[1], count})};
}

Candidates lists(HeadContext& context) {
  const auto named_boxes = [](const Port& port) { return is_boxes(port) && named("box")(port); };
  const size_t boxes = require(context, {named_boxes, is_boxes});
  const size_t classes =
      require(context, {named("class"), named("label"), is_integers, &Port::is_float}, {boxes});
  const size_t scores = require(context, {named("score"), &Port::is_float}, {boxes, classes});
  return {first_image(context, boxes, 2), first_image(context, scores, 1),
          first_image(context, classes, 1)};
}

Candidates tensorflow(HeadContext& context) {
  Candidates candidates = lists(context);
  const Value y_first = candidates.boxes;
  candidates.boxes = gather(y_first, y_first.graph->integers({1, 0, 3, 2}), 1) * context.extent;
  return candidates;
}

constexpr const char* kUltralytics = "size 640 resize letterbox fill 114";
constexpr const char* kStretched = "size 640 resize stretch filter bilinear";
constexpr const char* kDetr =
    "size 1333x800 resize fit filter bilinear mean 0.485,0.456,0.406 std 0.229,0.224,0.225";

constexpr Head kHeads[] = {
    {"darknet", darknet, "size 416 resize stretch"},
    {"yolov5", yolov5, kUltralytics},
    {"yolov7", yolov7, kUltralytics},
    {"yolov8", yolov8, kUltralytics},
    {"yolov10", yolov10, kUltralytics},
    {"yolox", yolox, "size 640 resize corner fill 114 channels bgr range 255"},
    {"boxes", boxes, "size 640 resize stretch"},
    {"ssd", ssd, "size 300 resize stretch range 255 mean 127 std 128", true},
    {"queries", queries, kStretched},
    {"detr", detr, kDetr},
    {"detr-sigmoid", detr_sigmoid, kDetr},
    {"lists", lists, kUltralytics},
    {"rt-detr", lists, kStretched},
    {"torchvision", lists, "resize none", true},
    {"tensorflow", tensorflow, "resize none", true},
};

// Of a model whose first output has all that there is to know of each box.
const char* suggest_for_table(const Network& network, std::optional<Size> size, int64_t classes) {
  const Port& table = network.outputs.front();
  const int64_t width = table.from_end(0);
  const int64_t rows = table.from_end(1);
  const bool is_short = rows > 0 && rows <= kMostQueries;
  const auto says = [&](const char* key, const char* word) {
    return network.metadata.contains(key) && mentions(network.metadata.at(key), {word});
  };
  if (table.shape.size() == 2) return width == 7 ? "yolov7" : width == 6 ? "yolov10" : nullptr;
  if (table.shape.size() != 3 || says("task", "obb")) return nullptr;
  if (says("description", "rt-detr") || says("description", "rtdetr")) return "queries";
  if (says("end2end", "true") || says("args", "'nms': true")) return "yolov10";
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
  if (const auto pair = find_pair(network)) {
    const Port& scores = network.outputs[pair->second];
    const int64_t classes = scores.from_end(0);
    const int64_t rows = scores.from_end(1);
    const bool is_named = mentions(scores.name, {"logits", "labels"});
    if (!is_named && (mentions(scores.name, {"score", "conf"}) || rows < 0 || rows > kMostQueries))
      return labels + 1 == classes || (labels == 0 && (classes == 2 || classes == 21)) ? "ssd"
                                                                                       : "boxes";
    const bool has_no_object = classes == 92 || (labels > 0 ? labels + 1 == classes : rows <= 100);
    return has_no_object ? "detr" : "detr-sigmoid";
  }
  if (!network.outputs.front().is_float()) return nullptr;
  return suggest_for_table(network, layout ? layout->size : std::nullopt,
                           labels > 0 ? labels : kCocoClasses);
}

}  // namespace

const Head& choose_head(const Network& network, int64_t labels, Choices& choices) {
  if (network.is_darknet) {
    const auto letterbox = network.metadata.find("letter_box");
    const bool keeps_shape = letterbox != network.metadata.end() && letterbox->second != "0";
    choices.know({{"head", "darknet"},
                  {"resize", keeps_shape ? "letterbox" : "stretch"},
                  {"fill", "127.5"},
                  {"filter", "linear"}});
    if (network.outputs.front().shape.size() != 3)
      network.refuse("has no [yolo] or [region] layer");
  } else if (const char* name = suggest(network, labels)) {
    choices.guess({{"head", name}});
  } else if (!choices.is_given("head")) {
    network.refuse("is no detector of a form that Keel knows (see `keel detect --help`)");
  }
  std::vector<std::string> names;
  for (const Head& head : kHeads) names.emplace_back(head.name);
  const Head& head = *std::ranges::find(kHeads, choices.one_of("head", names), &Head::name);
  const std::vector<std::string> words = split(head.usual_settings, " ");
  for (size_t i = 0; i < words.size(); i += 2) choices.guess({{words[i], words[i + 1]}});
  return head;
}

}  // namespace keel::vision
