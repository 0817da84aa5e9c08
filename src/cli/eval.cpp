#include <algorithm>

#include "cli/answers.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "platform/folder.h"
#include "platform/os.h"
#include "platform/path.h"
#include "vision/coco/metrics.h"
#include "vision/model/labels.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

namespace coco = vision::coco;
namespace os = core::os;
using os::joined_path;
using vision::format;

std::string find_annotations(const std::string& folder, const Arguments& arguments) {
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
  if (found.size() != 1)
    vision::fail(KEEL_INVALID_INPUT,
                 "\"{}\" has {} .json files; name COCO's annotations with --annotations", folder,
                 found.size());
  return found.front();
}

std::vector<Job> image_jobs(const coco::Dataset& dataset, std::string folder) {
  if (vision::extension_of(folder) == ".json") folder = os::folder_of(folder);
  std::vector<Job> jobs;
  for (const auto& [id, name] : dataset.images) {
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

std::string fields_of(const std::vector<coco::Figure>& figures, size_t images, size_t boxes) {
  std::string fields = format(R"("images":{},"detections":{})", images, boxes);
  std::vector<std::string> values;
  for (const coco::Figure& figure : figures)
    fields += format(R"(,"{}":{})", figure.name, values.emplace_back(format("{}", figure.value)));
  return fields + format(R"(,"stats":[{}])", vision::joined(values, ","));
}

Table table_of(const std::vector<coco::Figure>& figures, size_t images, size_t boxes) {
  Table table{{format("{} boxes in {} images", boxes, images)}};
  for (const auto& [name, meaning, value] : figures)
    table.push_back({name, value < 0 ? "none" : format("{:.4f}", value), meaning});
  return table;
}

}  // namespace

bool eval_command(const Arguments& given) {
  const Interruptible interruptible(given.time_limit);
  Arguments arguments = given;
  arguments.annotations = find_annotations(arguments.files.front(), given);
  const coco::Dataset dataset(arguments.annotations);
  const size_t images = dataset.images.size();
  if (vision::extension_of(arguments.model) == ".json") {
    if (!arguments.output.empty() || arguments.options.contains("threshold"))
      throw vision::BadSetting("a file of results is measured as it is, without -o or --threshold");
    const std::vector<coco::Box> results = dataset.read_results(arguments.model);
    const std::vector<coco::Figure> figures = evaluate(dataset, results);
    if (arguments.json)
      print("{" + fields_of(figures, images, results.size()) + "}\n");
    else
      print_table(table_of(figures, images, results.size()));
    return true;
  }

  if (!arguments.output.empty()) prepare_results(arguments);
  arguments.options.emplace("threshold", "0.001");
  vision::Detector detect(arguments.model, arguments.options);
  const std::map<int64_t, size_t> categories = categories_of(detect.labels(), dataset);
  Answers answers(detect, arguments);
  std::vector<coco::Box> results;
  const bool all_done = run_jobs(image_jobs(dataset, arguments.files.front()), arguments, detect,
                                 [&](const Item& item, const auto& found) {
                                   for (const auto& [index, label, score, box] : found) {
                                     const double width = box[2] - box[0];
                                     const double height = box[3] - box[1];
                                     if (categories.contains(index))
                                       results.push_back({item.position,
                                                          categories.at(index),
                                                          {box[0], box[1], width, height},
                                                          width * height,
                                                          score});
                                   }
                                   // So that a wrong device or guess shows before the long wait.
                                   answers.introduce();
                                   return nullptr;
                                 });
  if (!arguments.output.empty()) write_results(arguments, dataset.results_json(results));
  const std::vector<coco::Figure> figures = evaluate(dataset, results);
  answers.print(fields_of(figures, images, results.size()),
                [&] { return table_of(figures, images, results.size()); });
  return all_done;
}

}  // namespace keel::cli
