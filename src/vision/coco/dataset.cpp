#include "vision/coco/dataset.h"

#include <cmath>
#include <map>

#include "vision/model/field.h"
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
    if (is_new) sorted[{id.is_number() ? id.number() : INFINITY, known->first}] = {id.json(), name};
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

Box box_of(const Field& entry, const Positions& images, const Positions& categories) {
  const Field bounds = entry["bbox"];
  if (!bounds.is_list() || bounds.size() != 4) bounds.refuse("[x, y, width, height]");
  Box box{images[entry["image_id"]], categories[entry["category_id"]]};
  for (size_t i = 0; i < 4; ++i) box.bounds[i] = bounds.at(i).number();
  box.area = box.bounds[2] * box.bounds[3];
  return box;
}

// The measures leave out a box whose area is in none of their ranges, so that is refused.
Box truth_of(const Field& entry, const Positions& images, const Positions& categories) {
  Box box = box_of(entry, images, categories);
  if (box.bounds[2] < 0 || box.bounds[3] < 0 || box.area > kLargestArea)
    entry["bbox"].refuse("a width and a height that an image can have");
  const Field area = entry["area"];
  if (area) box.area = area.number();
  if (box.area < 0 || box.area > kLargestArea) area.refuse(format("0 to {}", kLargestArea));
  box.is_crowd = entry["iscrowd"].flag();
  return box;
}

}  // namespace

Dataset::Dataset(const std::string& path) {
  const Field file = Field::read(path);
  images = entries_of(file["images"], "file_name");
  categories = entries_of(file["categories"], "name");
  const Positions image_positions(images, "images");
  const Positions category_positions(categories, "categories");
  const Field list = file["annotations"];
  for (size_t i = 0; i < list.size(); ++i)
    truths.push_back(truth_of(list.at(i), image_positions, category_positions));
}

// A model may know more classes than the data set has, and those are not measured.
std::vector<Box> Dataset::read_results(const std::string& path) const {
  const Field list = Field::read(path);
  const Positions image_positions(images, "images");
  const Positions category_positions(categories, "categories");
  std::vector<Box> results;
  for (size_t i = 0; i < list.size(); ++i)
    if (const Field entry = list.at(i); category_positions.has(entry["category_id"]))
      results.emplace_back(box_of(entry, image_positions, category_positions)).score =
          entry["score"].number();
  if (results.empty() && list.size() > 0)
    list.at(0)["category_id"].refuse(
        "that some result is of one of the annotations' \"categories\"");
  return results;
}

std::string Dataset::results_json(const std::vector<Box>& results) const {
  std::vector<std::string> lines;
  lines.reserve(results.size());
  for (const Box& box : results)
    lines.push_back(format(R"({{"image_id":{},"category_id":{},"bbox":[{},{},{},{}],"score":{}}})",
                           images[box.image].id, categories[box.category].id, box.bounds[0],
                           box.bounds[1], box.bounds[2], box.bounds[3], box.score));
  return "[" + joined(lines, ",\n") + "]\n";
}

}  // namespace keel::vision::coco
