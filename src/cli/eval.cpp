#include <algorithm>
#include <filesystem>

#include "cli/answers.h"
#include "cli/progress.h"
#include "vision/coco/metrics.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

namespace coco = vision::coco;
namespace fs = std::filesystem;
using vision::format;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::string find_annotations(const fs::path& folder, const Arguments& arguments) {
  if (!arguments.annotations.empty()) return arguments.annotations;
  if (vision::extension_of(folder) == ".json") return folder;
  const fs::path clean = folder.has_filename() ? folder : folder.parent_path();
  for (const fs::path& usual :
       {folder / "annotations.json", folder / "_annotations.coco.json",
        folder / ".." / "annotations" / ("instances_" + clean.filename().string() + ".json")})
    if (is_there(usual)) return usual;
  if (!is_there(folder)) vision::fail(KEEL_IO, "there is no folder \"{}\"", folder.string());
  std::vector<std::string> found;
  std::error_code ignored;
  for (const fs::path& place : {folder, folder / "annotations"})
    for (const auto& entry : fs::directory_iterator(place, ignored))
      if (vision::extension_of(entry.path()) == ".json" &&
          !fs::equivalent(entry, arguments.model, ignored))
        found.push_back(entry.path());
  if (found.size() != 1)
    vision::fail(KEEL_INVALID_INPUT,
                 "\"{}\" has {} .json files; name COCO's annotations with --annotations",
                 folder.string(), found.size());
  return found.front();
}

std::vector<Job> image_jobs(const coco::Dataset& dataset, fs::path folder) {
  if (vision::extension_of(folder) == ".json") folder = folder.parent_path();
  std::vector<Job> jobs;
  for (const auto& [id, name] : dataset.images) {
    const bool is_below = !is_there(folder / name) && is_there(folder / "images" / name);
    jobs.push_back({is_below ? folder / "images" / name : folder / name, ""});
  }
  return jobs;
}

// By class. Names decide if they can, and otherwise the order does.
std::map<int64_t, size_t> categories_of(const vision::Detector& detector,
                                        const coco::Dataset& dataset) {
  std::vector<std::string> labels = detector.labels();
  if (labels.empty()) labels.assign(dataset.categories.size(), "?");
  std::map<int64_t, size_t> by_name;
  std::map<int64_t, size_t> by_order;
  for (int64_t index = 0; index < std::ssize(labels); ++index) {
    const std::string label = vision::lower_case(labels[index]);
    if (label.empty() || vision::mentions(label, {"background", "n/a"})) continue;
    by_order.emplace(index, by_order.size());
    for (size_t category = 0; category < dataset.categories.size(); ++category)
      if (vision::lower_case(dataset.categories[category].name) == label) by_name[index] = category;
  }
  if (by_name.size() < dataset.categories.size() && by_order.size() == dataset.categories.size())
    return by_order;
  if (by_name.empty())
    vision::fail(KEEL_INVALID_INPUT,
                 "none of the model's {} classes has the name of one of the {} categories; name "
                 "them with --labels",
                 by_order.size(), dataset.categories.size());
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
    const std::vector<coco::Box> results = dataset.read_results(arguments.model);
    const std::vector<coco::Figure> figures = evaluate(dataset, results);
    if (arguments.json)
      print("{" + fields_of(figures, images, results.size()) + "}\n");
    else
      print_table(table_of(figures, images, results.size()));
    return true;
  }

  if (!arguments.output.empty()) {
    require_apart(arguments, arguments.output);
    if (vision::extension_of(arguments.output) != ".json")
      vision::fail(KEEL_INVALID_INPUT, "cannot write \"{}\": its name must end in .json",
                   arguments.output);
    const vision::os::Draft writable(arguments.output);
  }
  arguments.options.emplace("threshold", "0.001");
  vision::Detector detect(arguments.model, arguments.options);
  const std::map<int64_t, size_t> categories = categories_of(detect, dataset);
  std::vector<coco::Box> results;
  const bool all_done = run_jobs(
      image_jobs(dataset, arguments.files.front()), arguments, false, [&](const Item& item) {
        for (const auto& [index, label, score, box] : detect(item.image)) {
          const double width = box[2] - box[0];
          const double height = box[3] - box[1];
          if (categories.contains(index))
            results.push_back({item.position,
                               categories.at(index),
                               {box[0], box[1], width, height},
                               width * height,
                               score});
        }
        return nullptr;
      });
  if (!arguments.output.empty())
    vision::os::write_file(arguments.output, dataset.results_json(results));
  const std::vector<coco::Figure> figures = evaluate(dataset, results);
  Answers(detect, arguments).print(fields_of(figures, images, results.size()), [&] {
    return table_of(figures, images, results.size());
  });
  return all_done;
}

}  // namespace keel::cli
