#include "vision/coco/dataset.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "vision/image/mask.h"
#include "vision/text.h"

namespace keel::vision::coco {
namespace {

using Entries = std::vector<Dataset::Entry>;

// Tools differ in whether they write 1, 1.0 or "1", even within a file. All are the same.
std::string plain_id(const Field& id) {
  if (id.is_text()) return id.text();
  if (!id.is_number()) id.refuse("a number, or text in quotes");
  const std::string text = id.json();
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

// In pycocotools' order, which breaks ties between scores.
Entries entries_of(const Field& list, const char* name_key) {
  std::map<std::string, std::string> names;
  std::map<std::pair<double, std::string>, Dataset::Entry> sorted;
  for (size_t i = 0; i < list.size(); ++i) {
    const Field id = list.at(i)["id"];
    const Field named = list.at(i)[name_key];
    const std::string name = named.is_number() ? named.json() : named ? named.text() : "";
    const auto [known, is_new] = names.emplace(plain_id(id), name);
    if (known->second != name) id.refuse(format("another than that of \"{}\"", known->second));
    const auto side = [&](const char* key) {
      const Field pixels = list.at(i)[key];
      const double number = pixels.is_number() ? pixels.number() : 0;
      return number > 0 && number <= kMostPixels ? static_cast<int64_t>(number) : 0;
    };
    if (is_new)
      sorted[{id.is_number() ? id.number() : INFINITY, known->first}] = {
          id.json(), name, {side("width"), side("height")}};
  }
  Entries entries;
  for (const auto& [order, entry] : sorted) entries.push_back(entry);
  return entries;
}

class Positions {
 public:
  Positions(const Entries& entries, const char* list) : list_(list) {
    for (const Dataset::Entry& entry : entries)
      by_id_.emplace(plain_id(Field::parse(entry.id, list)), by_id_.size());
  }

  bool has(const Field& id) const { return by_id_.contains(plain_id(id)); }
  size_t operator[](const Field& id) const {
    if (!has(id)) id.refuse(format("the id of one of the annotations' \"{}\"", list_));
    return by_id_.at(plain_id(id));
  }

 private:
  const char* list_;
  std::map<std::string, size_t> by_id_;
};

bool has_mask(const Field& entry) {
  const Field mask = entry["segmentation"];
  return mask && !(mask.is_list() && mask.size() == 0);
}

bool has_keypoints(const Field& entry) {
  return entry["keypoints"] && entry["keypoints"].size() > 0;
}

Runs polygons_of(const Field& list, Size image) {
  if (image.width == 0 || image.height == 0)
    list.refuse("that its image has a \"width\" and a \"height\"");
  require_pixels(image);
  // Tracing takes as long as the edges are.
  const auto farthest = static_cast<double>(3 * std::max(image.width, image.height));
  std::vector<std::vector<double>> polygons(list.size());
  for (size_t i = 0; i < polygons.size(); ++i) {
    const Field polygon = list.at(i);
    if (polygon.size() % 2 != 0) polygon.refuse("an x and a y for each corner");
    for (size_t j = 0; j < polygon.size(); ++j)
      if (std::abs(polygons[i].emplace_back(polygon.at(j).number())) > farthest)
        polygon.at(j).refuse("a position in or near the image");
  }
  return Runs::of_polygons(image, polygons);
}

Runs runs_of(const Field& mask, Size image) {
  if (mask.is_list()) return polygons_of(mask, image);
  const Size size{mask["size"].at(1).whole_number(1, kMostPixels),
                  mask["size"].at(0).whole_number(1, kMostPixels)};
  const Field counts = mask["counts"];
  std::vector<int64_t> lengths;
  for (size_t i = 0; !counts.is_text() && i < counts.size(); ++i)
    lengths.push_back(counts.at(i).whole_number(0, kMostPixels));
  try {
    return counts.is_text() ? Runs(Mask{size.height, size.width, counts.text()})
                            : Runs(size, lengths);
  } catch (const Error&) {
    counts.refuse(format("the runs of {}x{} pixels", size.width, size.height));
  }
}

std::vector<std::array<double, 3>> keypoints_of(const Field& list, size_t count) {
  if (list.size() != 3 * count)
    list.refuse(format("three numbers for each of {} keypoints", count));
  std::vector<std::array<double, 3>> keypoints(count);
  for (size_t i = 0; i < 3 * count; ++i) keypoints[i / 3][i % 3] = list.at(i).number();
  return keypoints;
}

void read_box(const Field& bounds, Object& object) {
  if (!bounds.is_list() || bounds.size() != 4) bounds.refuse("[x, y, width, height]");
  for (size_t i = 0; i < 4; ++i) object.bounds[i] = bounds.at(i).number();
  object.area = object.bounds[2] * object.bounds[3];
}

// One with no box takes that and its area from its mask, or else from its keypoints.
void read_result(const Field& entry, Parts parts, Size image, Object& result) {
  result.score = entry["score"].number();
  if (parts.keypoints > 0) {
    result.keypoints = keypoints_of(entry["keypoints"], parts.keypoints);
    for (const size_t axis : {0, 1}) {
      const auto [least, most] = std::ranges::minmax(
          result.keypoints, {}, [&](const std::array<double, 3>& point) { return point[axis]; });
      result.bounds[axis] = least[axis];
      result.bounds[axis + 2] = most[axis] - least[axis];
    }
    result.area = result.bounds[2] * result.bounds[3];
  }
  if (parts.has_masks) {
    const Runs runs = runs_of(entry["segmentation"], image);
    result.mask = runs.mask();
    result.bounds = runs.bounds();
    result.area = static_cast<double>(runs.area());
  }
  const Field bounds = entry["bbox"];
  const bool has_box = bounds && !(bounds.is_list() && bounds.size() == 0);
  if (has_box || (!parts.has_masks && parts.keypoints == 0)) read_box(bounds, result);
}

// The measures leave out a box whose area is in none of their ranges, so that is refused.
Object truth_of(const Field& entry, const Positions& images, const Positions& categories) {
  Object box{images[entry["image_id"]], categories[entry["category_id"]]};
  read_box(entry["bbox"], box);
  if (box.bounds[2] < 0 || box.bounds[3] < 0 || box.area > kLargestArea)
    entry["bbox"].refuse("a width and a height that an image can have");
  const Field area = entry["area"];
  if (area) box.area = area.number();
  if (box.area < 0 || box.area > kLargestArea) area.refuse(format("0 to {}", kLargestArea));
  box.is_crowd = entry["iscrowd"].flag();
  return box;
}

}  // namespace

Dataset::Dataset(const Field& file) {
  images = entries_of(file["images"], "file_name");
  categories = entries_of(file["categories"], "name");
  const Positions image_positions(images, "images");
  const Positions category_positions(categories, "categories");
  const Field list = file["annotations"];
  for (size_t i = 0; i < list.size(); ++i)
    truths.push_back(truth_of(list.at(i), image_positions, category_positions));
}

Parts Dataset::read_parts(const Field& file, Parts wanted) {
  const Field list = file["annotations"];
  Parts parts{wanted.has_masks};
  for (size_t i = 0; i < truths.size(); ++i) {
    const Field entry = list.at(i);
    parts.has_masks = parts.has_masks && has_mask(entry);
    if (parts.has_masks)
      truths[i].mask = runs_of(entry["segmentation"], images[truths[i].image].size).mask();
    if (wanted.keypoints > 0 && has_keypoints(entry))
      truths[i].keypoints = keypoints_of(entry["keypoints"], parts.keypoints = wanted.keypoints);
  }
  return parts;
}

Parts parts_of_results(const Field& list) {
  const Field first = list.at(0);
  return {has_mask(first), has_keypoints(first) ? (first["keypoints"].size() + 2) / 3 : 0};
}

// A model may know more classes than the data set has, and those are not measured.
std::vector<Object> Dataset::read_results(const Field& list) const {
  const Positions image_positions(images, "images");
  const Positions category_positions(categories, "categories");
  const Parts parts = parts_of_results(list);
  std::vector<Object> results;
  for (size_t i = 0; i < list.size(); ++i) {
    const Field entry = list.at(i);
    if (!category_positions.has(entry["category_id"])) continue;
    Object result{image_positions[entry["image_id"]], category_positions[entry["category_id"]]};
    read_result(entry, parts, images[result.image].size, result);
    results.push_back(std::move(result));
  }
  if (results.empty() && list.size() > 0)
    list.at(0)["category_id"].refuse(
        "that some result is of one of the annotations' \"categories\"");
  return results;
}

std::string Dataset::results_json(const std::vector<Object>& results) const {
  std::vector<std::string> lines;
  lines.reserve(results.size());
  for (const Object& result : results) {
    const auto& [x, y, width, height] = result.bounds;
    std::string line = format(R"({{"image_id":{},"category_id":{},"bbox":[{},{},{},{}],"score":{})",
                              images[result.image].id, categories[result.category].id, x, y, width,
                              height, result.score);
    if (result.mask) line += R"(,"segmentation":)" + json_of(*result.mask);
    std::vector<std::string> points;
    points.reserve(result.keypoints.size());
    for (const std::array<double, 3>& point : result.keypoints)
      points.push_back(format("{},{},{}", point[0], point[1], point[2]));
    if (!points.empty()) line += format(R"(,"keypoints":[{}])", joined(points, ","));
    lines.push_back(line + '}');
  }
  return "[" + joined(lines, ",\n") + "]\n";
}

}  // namespace keel::vision::coco
