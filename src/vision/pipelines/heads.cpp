#include "vision/pipelines/heads.h"

#include <algorithm>

#include "vision/model/ultralytics.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

using Test = Network::Test;

bool is_table(const Port& port) { return port.is_float() && port.shape.size() >= 2; }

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

Value over_all(const char* reduction, const Value& x) {
  return op(reduction, {x}, {{"keepdims", int64_t{0}}});
}
Value mean(const Value& x) { return over_all("ReduceMean", cast(x, KEEL_FLOAT32)); }
Value above(const Value& x, double bound) { return op("Greater", {x, x.graph->number(bound)}); }
Value below(const Value& x, double bound) { return op("Less", {x, x.graph->number(bound)}); }
Value both(const Value& a, const Value& b) { return op("And", {a, b}); }
Value ever(const Value& holds) {
  return above(over_all("ReduceMax", cast(holds, KEEL_FLOAT32)), 0);
}
Value mostly(const Value& holds) { return above(mean(holds), 0.5); }
// For each row: how far its scores are from adding up to 1, as those of a softmax do.
Value surplus(const Value& scores) { return op("Abs", {sum(scores, 1) + -1.0}); }

// The first output, whose rows have `width` numbers if that is not 0, and at least 5 otherwise.
Value table_of(HeadContext& context, int64_t width = 0) {
  const Port& port = context.network.outputs.front();
  if (!is_table(port) || port.shape.size() > 3 ||
      (width > 0 ? port.from_end(0) != width : port.from_end(0) < 5))
    misfit(context);
  return first_image(context, 0, 2);
}

int64_t count_classes(HeadContext& context, int64_t after_box) {
  context.classes = after_box - numbers_after_classes(context.network);
  if (context.classes < 1) misfit(context);
  return context.classes;
}

// From the centres and sizes in a table's first columns, and angles [boxes, 1] in radians.
void orient(Proposals& found, const Value& table, const Value& angles) {
  Graph& graph = *table.graph;
  const Value cosine = op("Cos", {angles});
  const Value sine = op("Sin", {angles});
  const Value along = concat({cosine, sine}, 1) * columns(table, 2, 3);
  const Value across = concat({sine * -1.0, cosine}, 1) * columns(table, 3, 4);
  const Value centres = columns(table, 0, 2);
  found.corners = unsqueeze(centres, {1}) +
                  unsqueeze(along, {1}) * graph.floats({0.5, 0.5, -0.5, -0.5}, {4, 1}) +
                  unsqueeze(across, {1}) * graph.floats({0.5, -0.5, -0.5, 0.5}, {4, 1});
  found.boxes = corners(centres, op("Abs", {along}) + op("Abs", {across}));
}

// Adds what a YOLO's rows have from the column `first` on, if they have `width` columns.
Proposals with_rest(Proposals found, HeadContext& context, const Value& table, int64_t first,
                    int64_t width) {
  const int64_t count = numbers_after_classes(context.network);
  const std::optional<Ultralytics> model = Ultralytics::of(context.network);
  if (count <= 0 || (!model && first + count != width)) return found;
  if (first + count != width) misfit(context);
  const Value rest = columns(table, first);
  if (model && model->task == "obb") {
    orient(found, table, rest);
  } else if (model && (model->task == "pose" || model->keypoints > 0)) {
    context.keypoints = model->keypoints > 0 ? model->keypoints : count / 3;
    if (count != 2 * context.keypoints && count != 3 * context.keypoints) misfit(context);
    const Value points = reshape(rest, {0, context.keypoints, count / context.keypoints});
    found.keypoints = count == 3 * context.keypoints
                          ? points
                          : op("Pad", {points, table.graph->integers({0, 0, 0, 0, 0, 1}),
                                       table.graph->number(1)});
  } else {
    found.coefficients = rest;
    found.prototypes = first_image(context, 1, 3);
  }
  return found;
}

Proposals darknet(HeadContext& context) {
  table_of(context);
  Values tables;
  for (size_t i = 0; i < context.outputs.size(); ++i) tables.push_back(first_image(context, i, 2));
  const Value table = concat(tables, 0);
  context.classes = context.network.outputs.front().from_end(0) - 5;
  return {corners(table), columns(table, 5), {}};
}

Proposals yolov5(HeadContext& context) {
  const Value table = table_of(context);
  const int64_t classes = count_classes(context, context.network.outputs[0].from_end(0) - 5);
  if (classes == 1)
    context.doubts.push_back(
        {ever(both(above(column(table, 4), 0.5), below(column(table, 5), 1e-9))),
         "the last of its six numbers looks like a class"});
  return with_rest({corners(table), columns(table, 5, 5 + classes) * columns(table, 4, 5)}, context,
                   table, 5 + classes, context.network.outputs[0].from_end(0));
}

Proposals yolox(HeadContext& context) {
  constexpr double kLargestLogarithm = 10;
  Proposals decoded = yolov5(context);
  if (!context.size) fail(KEEL_INVALID_INPUT, "--head yolox needs a --resize to one size");
  std::vector<float> cells;
  for (const int64_t stride : kGridStrides)
    for (int64_t y = 0; y < context.size->height / stride; ++y)
      for (int64_t x = 0; x < context.size->width / stride; ++x)
        for (const int64_t number : {x, y, stride}) cells.push_back(static_cast<float>(number));
  const Value table = table_of(context);
  const Value grid = table.graph->floats(cells, {std::ssize(cells) / 3, 3});
  decoded.boxes =
      corners(columns(table, 0, 2) + columns(grid, 0, 2), op("Exp", {columns(table, 2, 4)})) *
      columns(grid, 2);
  context.doubts.push_back(
      {ever(both(above(columns(table, 2, 4), kLargestLogarithm), above(columns(table, 4, 5), 0.1))),
       "its boxes are in pixels already"});
  return decoded;
}

Proposals yolov8(HeadContext& context) {
  const Port& port = context.network.outputs.front();
  if (!is_table(port) || port.shape.size() > 3) misfit(context);
  const int64_t classes = count_classes(context, port.from_end(1) - 4);
  const Value table = transpose(first_image(context, 0, 2), {1, 0});
  return with_rest({corners(table), columns(table, 4, 4 + classes)}, context, table, 4 + classes,
                   port.from_end(1));
}

Proposals yolov10(HeadContext& context) {
  const Value table = table_of(context);
  const int64_t width = context.network.outputs.front().from_end(0);
  if (width < 6) misfit(context);
  return with_rest({columns(table, 0, 4), column(table, 4), column(table, 5)}, context, table, 6,
                   width);
}

Proposals yolov7(HeadContext& context) {
  const Value table = table_of(context, 7);
  return {columns(table, 1, 5), column(table, 6), column(table, 5)};
}

Proposals queries(HeadContext& context) {
  const Value table = table_of(context);
  context.classes = context.network.outputs.front().from_end(0) - 4;
  return {corners(table), columns(table, 4), {}};
}

Proposals top_queries(HeadContext& context) {
  const Value table = table_of(context, 6);
  return {corners(table), column(table, 4), column(table, 5)};
}

Proposals pair_of(HeadContext& context) {
  const auto found = find_boxes_and_scores(context.network);
  if (!found) misfit(context);
  context.classes = context.network.outputs[found->second].from_end(0);
  return {first_image(context, found->first, 2), first_image(context, found->second, 2), {}};
}

Proposals boxes(HeadContext& context) {
  constexpr double kFewAnchors = 100;
  const Proposals given = pair_of(context);
  const Value is_background =
      both(above(column(given.scores, 0), 0.5), below(surplus(given.scores), 0.01));
  const Value count = mean(sizes_of(given.scores, 0, 1));
  context.doubts.push_back({both(mostly(is_background), above(count, kFewAnchors)),
                            "its first class looks like the background"});
  return given;
}

Proposals ssd(HeadContext& context) {
  Proposals given = pair_of(context);
  context.doubts.push_back(
      {ever(both(above(column(given.scores, 0), 0.5), above(surplus(given.scores), 0.05))),
       "its first class does not look like the background"});
  std::vector<float> is_object(context.classes, 1);
  is_object.front() = 0;
  given.scores = given.scores * given.scores.graph->floats(is_object);
  return given;
}

// The last class is "no object", which most queries find.
Proposals detr(HeadContext& context) {
  const Proposals given = pair_of(context);
  const Value scores = op("Softmax", {given.scores});
  if (--context.classes < 1) misfit(context);
  context.doubts.push_back(
      {mostly(both(below(columns(given.scores, -1), -2), below(columns(scores, -1), 0.5))),
       "its last class does not look like \"no object\""});
  return {corners(given.boxes), columns(scores, 0, context.classes), {}};
}

Proposals detr_sigmoid(HeadContext& context) {
  const Proposals given = pair_of(context);
  context.doubts.push_back(
      {mostly(above(columns(given.scores, -1), 0)), "its last class looks like \"no object\""});
  return {corners(given.boxes), op("Sigmoid", {given.scores}), {}};
}

// Adds the masks or the keypoints of an R-CNN, whose other outputs are `taken`.
void add_parts(Proposals& found, HeadContext& context, std::initializer_list<size_t> taken) {
  const Network& network = context.network;
  const size_t leading = network.outputs[*taken.begin()].shape.size() - 1;  // To that of objects.
  const auto has_axes = [&](const Port& port, size_t count) {
    return port.is_float() && port.shape.size() == leading + count;
  };
  const auto of_objects = [&](size_t output) {
    const Value all = cast(context.outputs[output], KEEL_FLOAT32);
    return leading > 1 ? gather(all, all.graph->integers({0}, {})) : all;
  };
  const auto is_masks = [&](const Port& port) {
    return (has_axes(port, 3) && port.from_end(2) == 1) ||
           (has_axes(port, 2) && named("mask")(port));
  };
  if (const auto masks = network.find_output({is_masks}, taken)) {
    Value bitmaps = of_objects(*masks);
    if (has_axes(network.outputs[*masks], 3))
      bitmaps = op("Squeeze", {bitmaps, bitmaps.graph->integers({1})});
    // Just a half is rounded down, as it is outside the mask.
    found.bitmaps = cast(rounded(op("Ceil", {bitmaps * 255.0 + -0.5}), 255), KEEL_UINT8);
  }

  const auto points = network.find_output({[&](const Port& port) {
                                            return has_axes(port, 2) && port.from_end(0) == 3 &&
                                                   port.from_end(1) > 0;
                                          }},
                                          taken);
  if (!points) return;
  context.keypoints = network.outputs[*points].from_end(1);
  found.keypoints = of_objects(*points);
  // torchvision's third number is always 1, and its scores are logits in an output of their own.
  const auto logits =
      network.find_output({[&](const Port& port) {
                            return has_axes(port, 1) && port.from_end(0) == context.keypoints;
                          }},
                          taken);
  if (logits)
    found.keypoints = concat(
        {slice(found.keypoints, 2, 0, 2), unsqueeze(op("Sigmoid", {of_objects(*logits)}), {2})}, 2);
}

Proposals lists(HeadContext& context) {
  const auto named_boxes = [](const Port& port) { return is_boxes(port) && named("box")(port); };
  const size_t boxes = require(context, {named_boxes, is_boxes});
  const size_t classes =
      require(context, {named("class"), named("label"), is_integers, &Port::is_float}, {boxes});
  // Keypoints have scores too, but several for each box.
  const auto is_list = [&](const Port& port) {
    return port.shape.size() < context.network.outputs[boxes].shape.size() || port.from_end(0) <= 1;
  };
  const auto named_scores = [&](const Port& port) { return named("score")(port) && is_list(port); };
  const size_t scores = require(context, {named_scores, &Port::is_float}, {boxes, classes});
  Proposals found{first_image(context, boxes, 2), first_image(context, scores, 1),
                  first_image(context, classes, 1)};
  add_parts(found, context, {boxes, classes, scores});
  return found;
}

Proposals tensorflow(HeadContext& context) {
  Proposals decoded = lists(context);
  const Value y_first = decoded.boxes;
  decoded.boxes = gather(y_first, y_first.graph->integers({1, 0, 3, 2}), 1);
  return decoded;
}

constexpr const char* kUltralytics = "size 640 resize letterbox fill 114";
constexpr const char* kStretched = "size 640 resize stretch filter bilinear";
constexpr const char* kDetr =
    "size 1333x800 resize fit filter bilinear mean 0.485,0.456,0.406 std 0.229,0.224,0.225";

using enum Head::Traits;

constexpr Head kHeads[] = {
    {"darknet", darknet, "size 416 resize stretch", kOverlaps | kInShares},
    {"yolov5", yolov5, kUltralytics, kOverlaps | kBestClassOnly | kUnitsVary},
    {"yolov7", yolov7, kUltralytics},
    {"yolov8", yolov8, kUltralytics, kOverlaps | kBestClassOnly | kUnitsVary},
    {"yolov10", yolov10, kUltralytics},
    {"yolox", yolox, "size 640 resize corner fill 114 channels bgr range 255",
     kOverlaps | kBestClassOnly},
    {"boxes", boxes, "size 640 resize stretch", kOverlaps | kInShares | kUnitsVary},
    {"ssd", ssd, "size 300 resize stretch range 255 mean 127 std 128",
     kOverlaps | kCountsFromOne | kInShares | kUnitsVary},
    {"queries", queries, kStretched, kBestClassOnly | kInShares},
    {"top-queries", top_queries, kStretched, kInShares},
    {"detr", detr, kDetr, kBestClassOnly | kInShares},
    {"detr-sigmoid", detr_sigmoid, kDetr, kInShares},
    {"lists", lists, kUltralytics},
    {"rt-detr", lists, kStretched},
    {"torchvision", lists, "resize none", kCountsFromOne},
    {"tensorflow", tensorflow, "resize none", kCountsFromOne | kInShares},
};

}  // namespace

Proposals Head::decode(HeadContext& context) const {
  constexpr double kRoundingError = 0.01;
  const Proposals decoded = read(context);
  const Value sizes = columns(decoded.boxes, 2) - columns(decoded.boxes, 0, 2);
  context.doubts.push_back({mostly(below(op("Min", {column(sizes, 0), column(sizes, 1)}), 0)),
                            "most of its boxes end before they begin"});
  // A list may be padded with negative scores.
  if (!decoded.classes.graph)
    context.doubts.push_back(
        {below(over_all("ReduceMin", decoded.scores), -kRoundingError), "it gives scores below 0"});
  return decoded;
}

std::span<const Head> all_heads() { return kHeads; }

std::optional<std::pair<size_t, size_t>> find_boxes_and_scores(const Network& network) {
  const auto named_boxes = [](const Port& port) {
    return is_boxes(port) && mentions(port.name, {"box", "dets"});
  };
  const auto boxes = network.find_output({named_boxes, is_boxes});
  const auto scores =
      boxes ? network.find_output({named("logits"), is_table}, {*boxes}) : std::nullopt;
  if (!scores || network.outputs[*scores].from_end(0) < 1) return std::nullopt;
  return std::pair(*boxes, *scores);
}

bool is_boxes(const Port& port) { return is_table(port) && port.from_end(0) == 4; }
bool is_integers(const Port& port) { return !port.is_float() && port.from_end(0) != 1; }

Test named(const char* word) {
  return [=](const Port& port) {
    return mentions(port.name, {word}) && !mentions(port.name, {"raw_", "multiclass"});
  };
}

int64_t numbers_after_classes(const Network& network) {
  const std::optional<Ultralytics> model = Ultralytics::of(network);
  if (model && model->task == "obb") return 1;
  if (model && model->keypoints > 0) return model->keypoints * model->keypoint_numbers;
  if (model && model->task == "pose" && model->classes > 0)
    return std::max<int64_t>(network.outputs.front().from_end(1) - 4 - model->classes, 0);
  const Port& masks = network.outputs.back();
  return network.outputs.size() == 2 && masks.shape.size() == 4 ? masks.shape[1] : 0;
}

}  // namespace keel::vision
