#include "vision/coco/dataset.h"

#include <map>

#include "vision/model/json.h"

namespace keel::vision::coco {
namespace {

using Entries = std::vector<Dataset::Entry>;

Entries entries_of(const Json& list, const char* name_key) {
  std::map<Json, std::string> sorted;
  for (const Json& entry : list) sorted[entry.at("id")] = entry.value(name_key, "");
  Entries entries;
  for (const auto& [id, name] : sorted) entries.push_back({id.dump(), name});
  return entries;
}

class Positions {
 public:
  explicit Positions(const Entries& entries) {
    for (const Dataset::Entry& entry : entries)
      by_id_.emplace(Json::parse(entry.id), by_id_.size());
  }

  std::optional<size_t> operator[](const Json& id) const {
    const auto found = by_id_.find(id);
    return found == by_id_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::map<Json, size_t> by_id_;
};

// As in pycocotools, those of unlisted categories do not count, nor do annotations of unlisted
// images.
std::vector<Box> boxes_of(const Json& list, const Dataset& dataset, bool are_results) {
  const Positions images(dataset.images);
  const Positions categories(dataset.categories);
  std::vector<Box> boxes;
  for (const Json& entry : list.get_ref<const Json::array_t&>()) {
    const auto image = images[entry.at("image_id")];
    const auto category = categories[entry.at("category_id")];
    if (!image && are_results)
      fail(KEEL_INVALID_INPUT, "a result is of image {}, which the annotations do not list",
           entry.at("image_id").dump());
    if (!image || !category) continue;
    Box& box = boxes.emplace_back(Box{*image, *category, entry.at("bbox")});
    box.area = box.bounds[2] * box.bounds[3];
    if (are_results) {
      box.score = entry.at("score");
    } else {
      const Json crowd = entry.value("iscrowd", Json(0));
      box.is_crowd = crowd != 0 && crowd != false;
      box.area = entry.value("area", box.area);
    }
  }
  return boxes;
}

}  // namespace

Dataset::Dataset(const std::string& path) {
  read_json(path, [&](const Json& file) {
    images = entries_of(file.at("images"), "file_name");
    categories = entries_of(file.at("categories"), "name");
    truths = boxes_of(file.at("annotations"), *this, false);
  });
}

std::vector<Box> Dataset::read_results(const std::string& path) const {
  return read_json(path, [&](const Json& file) { return boxes_of(file, *this, true); });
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
