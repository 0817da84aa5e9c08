#include "cli/ground_truth.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "cli/answers.h"
#include "platform/os.h"
#include "vision/model/labels.h"

namespace keel::cli {
namespace {

namespace coco = vision::coco;
namespace os = core::os;
using os::joined_path;
using vision::format;

std::vector<Job> image_jobs(const coco::Dataset& dataset, std::string folder) {
  if (vision::extension_of(folder) == ".json") folder = os::folder_of(folder);
  std::vector<Job> jobs;
  for (const auto& [id, name, size] : dataset.images) {
    const std::string beside = joined_path(folder, name);
    const std::string below = joined_path(joined_path(folder, "images"), name);
    jobs.push_back({!os::status_of(beside) && os::status_of(below) ? below : beside, ""});
  }
  return jobs;
}

// Darknet and PASCAL VOC spell some of COCO's names otherwise.
std::string plain_name(const std::string& label) {
  static const std::map<std::string, std::string> kSame{{"motorbike", "motorcycle"},
                                                        {"aeroplane", "airplane"},
                                                        {"sofa", "couch"},
                                                        {"tvmonitor", "tv"}};
  std::string name = vision::lower_case(label);
  std::erase_if(name, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return kSame.contains(name) ? kSame.at(name) : name;
}

// By class. Names decide, and the order does for the rest if it agrees with them.
std::map<int64_t, size_t> categories_of(std::vector<std::string> labels,
                                        const coco::Dataset& dataset) {
  const size_t count = dataset.categories.size();
  if (std::ranges::all_of(labels, vision::is_background)) labels.resize(labels.size() + count, "?");
  std::map<int64_t, size_t> by_name;
  std::map<int64_t, size_t> by_order;
  for (int64_t index = 0; index < std::ssize(labels); ++index) {
    if (!vision::is_background(labels[index])) by_order.emplace(index, by_order.size());
    for (size_t category = 0; category < count; ++category)
      if (!labels[index].empty() &&
          plain_name(dataset.categories[category].name) == plain_name(labels[index]))
        by_name[index] = category;
  }
  if (by_name.size() < count && by_order.size() == count &&
      std::ranges::includes(by_order, by_name)) {
    print_warning(
        "the classes' names are not those of the categories, so their order is taken to be the "
        "same");
    return by_order;
  }
  if (by_name.empty())
    vision::fail(KEEL_INVALID_INPUT,
                 "none of the model's {} classes has the name of one of the {} categories; name "
                 "them with --labels",
                 by_order.size(), count);
  std::vector<std::string> unmet;
  for (size_t category = 0; category < count; ++category)
    if (std::ranges::count(by_name, category, &std::pair<const int64_t, size_t>::second) == 0)
      unmet.push_back(dataset.categories[category].name);
  if (!unmet.empty())
    print_warning("these categories count as missed, as no class has their name: " +
                  vision::joined(unmet, ", "));
  return by_name;
}

// As JSON, and as Ultralytics has it: the name without its ending, and a number if it is one.
std::string id_of_image(const std::string& name) {
  const std::string stem = name.substr(0, name.size() - os::suffix_of(name).size());
  const char* end = stem.data() + stem.size();
  uint64_t number = 0;
  const auto [last, error] = std::from_chars(stem.data(), end, number);
  return last == end && error == std::errc() ? std::to_string(number) : cli::quoted(stem);
}

}  // namespace

std::string find_annotations(const Arguments& arguments) {
  const std::string& folder = arguments.files.front();
  if (!arguments.annotations.empty()) return arguments.annotations;
  if (vision::extension_of(folder) == ".json") return folder;
  const std::string own_name = os::file_name_of(
      os::file_name_of(folder).empty() ? folder.substr(0, folder.size() - 1) : folder);
  for (const std::string& usual :
       {std::string("annotations.json"), std::string("_annotations.coco.json"),
        format("../annotations/instances_{}.json", own_name)})
    if (os::status_of(joined_path(folder, usual))) return joined_path(folder, usual);
  if (!os::status_of(folder)) vision::fail(KEEL_IO, "there is no folder \"{}\"", folder);
  std::vector<std::string> found;
  for (const std::string& place : {folder, joined_path(folder, "annotations")})
    for (const os::FolderEntry& entry : os::list_folder_if_there(place))
      if (const std::string path = joined_path(place, entry.name);
          !entry.is_folder() && vision::extension_of(entry.name) == ".json" &&
          os::real_path(path) != os::real_path(arguments.model))
        found.push_back(path);
  // A folder of YOLO's labels may have other tools' notes in it.
  if (const auto labels = coco::YoloLabels::find(folder);
      labels && (found.size() != 1 || !vision::Field::read(found.front())["annotations"]))
    return *labels;
  if (found.size() != 1)
    vision::fail(
        KEEL_INVALID_INPUT,
        "\"{}\" has {} .json files and no YOLO labels; name the annotations with --annotations",
        folder, found.size());
  return found.front();
}

GroundTruth::GroundTruth(const std::string& folder, const std::string& annotations,
                         coco::Parts wanted)
    : parts_(wanted) {
  if (!os::is_folder(annotations)) {
    const vision::Field file = vision::Field::read(annotations);
    dataset = coco::Dataset(file);
    parts_ = dataset.read_parts(file, wanted);
    jobs_ = image_jobs(dataset, folder);
    return;
  }
  // An image that cannot be read keeps this size, at which its objects count as missed.
  constexpr vision::Size kUsualSize{640, 640};
  const std::string below = joined_path(folder, "images");
  const std::string images = os::is_folder(below) ? below : folder;
  jobs_ = pictures_in(images);
  std::vector<std::string> names;
  std::set<std::string> ids;
  for (const Job& job : jobs_) {
    const std::string& name = names.emplace_back(path_within(images, job));
    const std::string id = id_of_image(name);
    dataset.images.push_back({ids.insert(id).second ? id : cli::quoted(name), name, kUsualSize});
  }
  number_categories(labels_.emplace(annotations, names, wanted.keypoints).classes());
}

void GroundTruth::number_categories(size_t count) {
  while (dataset.categories.size() < count) {
    const std::string number = std::to_string(dataset.categories.size());
    dataset.categories.push_back({number, number, {}});
  }
}

std::map<int64_t, size_t> GroundTruth::categories_for(const std::vector<std::string>& labels) {
  if (!labels_) return categories_of(labels, dataset);
  // YOLO's labels number the classes in order. Some models have a background first, or gaps.
  const bool has_names = !std::ranges::all_of(labels, vision::is_background);
  const size_t count = labels.size() + (has_names ? 0 : labels_->classes());
  // But a set may have a class of its own that is called so, and then its numbers run further.
  const size_t gaps = std::ranges::count_if(labels, vision::is_background);
  const bool counts_all = labels_->classes() > count - gaps;
  std::map<int64_t, size_t> categories;
  for (size_t index = 0; index < count; ++index)
    if (counts_all || index >= labels.size() || !vision::is_background(labels[index]))
      categories.emplace(index, categories.size());
  labels_->require_classes(categories.size());
  if (has_names && gaps > 0)
    print_warning(format("the labels' numbers are taken to {} the model's background",
                         counts_all ? "count" : "skip"));
  number_categories(categories.size());
  return categories;
}

coco::Parts GroundTruth::finish() { return labels_ ? labels_->annotate(dataset, parts_) : parts_; }

}  // namespace keel::cli
