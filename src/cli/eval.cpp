#include "cli/answers.h"
#include "cli/ground_truth.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "vision/coco/metrics.h"
#include "vision/model/choices.h"
#include "vision/model/labels.h"

namespace keel::cli {
namespace {

namespace coco = vision::coco;
using vision::format;

std::string fields_of(const std::vector<coco::Figure>& figures) {
  std::string fields;
  std::vector<std::string> values;
  for (const coco::Figure& figure : figures)
    fields += format(R"("{}":{},)", figure.name, values.emplace_back(format("{}", figure.value)));
  return fields + format(R"("stats":[{}])", vision::joined(values, ","));
}

// The figures of boxes, and of each part that both the results and the annotations have.
struct Scores {
  Scores(const coco::Dataset& dataset, const std::vector<coco::Object>& results, coco::Parts given,
         coco::Parts annotated)
      : fields(format(R"("images":{},"detections":{})", dataset.images.size(), results.size())),
        table{{format("{} boxes in {} images", results.size(), dataset.images.size())}} {
    const auto measure = [&](coco::Measure kind) {
      const std::vector<coco::Figure> figures = evaluate(dataset, results, kind);
      for (const auto& [name, meaning, value] : figures)
        table.push_back({name, value < 0 ? "none" : format("{:.4f}", value), meaning});
      return fields_of(figures);
    };
    fields += ',' + measure(coco::Measure::Boxes);
    const auto add = [&](const char* name, coco::Measure kind) {
      table.insert(table.end(), {{""}, {format("their {}", name)}});
      fields += format(R"(,"{}":{{{}}})", name, measure(kind));
    };
    if (annotated.has_masks)
      add("masks", coco::Measure::Masks);
    else if (given.has_masks)
      print_warning("masks are not measured, as not every annotation has one");
    if (annotated.keypoints > 0)
      add("keypoints", coco::Measure::Keypoints);
    else if (given.keypoints > 0)
      print_warning("keypoints are not measured, as no annotation has any");
  }

  std::string fields;
  Table table;
};

coco::Object result_of(vision::Instance found, size_t image, size_t category) {
  const double width = found.box[2] - found.box[0];
  const double height = found.box[3] - found.box[1];
  coco::Object result{
      image, category, {found.box[0], found.box[1], width, height}, width * height, found.score};
  result.mask = std::move(found.mask);
  for (const auto& [x, y, score] : found.keypoints) result.keypoints.push_back({x, y, score});
  return result;
}

// A category with no annotations counts in no figure.
void keep_classes(const std::set<int64_t>& classes, const std::map<int64_t, size_t>& categories,
                  coco::Dataset& dataset) {
  std::set<size_t> kept;
  for (const auto& [index, category] : categories)
    if (classes.contains(index)) kept.insert(category);
  std::erase_if(dataset.truths,
                [&](const coco::Object& truth) { return !kept.contains(truth.category); });
}

void measure_file(const Arguments& arguments) {
  if (!arguments.output.empty() || arguments.options.contains("threshold") ||
      arguments.options.contains("classes"))
    throw vision::BadSetting(
        "a file of results is measured as it is, without -o, --threshold or --classes");
  const vision::Field list = vision::Field::read(arguments.model);
  const coco::Parts given = coco::parts_of_results(list);
  GroundTruth truth(arguments.files.front(), arguments.annotations, given);
  for (size_t i = 0; truth.needs_sizes() && i < truth.jobs().size(); ++i) {
    Interruptible::check();
    truth.tell_size(i, vision::size_of_image(vision::read_image(truth.jobs()[i].input)));
  }
  const coco::Parts annotated = truth.finish();
  const Scores scores(truth.dataset, truth.dataset.read_results(list), given, annotated);
  if (arguments.json)
    print("{" + scores.fields + "}\n");
  else
    print_table(scores.table);
}

bool measure_model(Arguments arguments) {
  if (!arguments.output.empty()) prepare_results(arguments, ".json");
  arguments.options.emplace("threshold", "0.001");
  vision::Detector detect(arguments.model, arguments.options);
  const coco::Parts given{detect.gives_masks(), static_cast<size_t>(detect.keypoint_count())};
  GroundTruth truth(arguments.files.front(), arguments.annotations, given);
  const std::map<int64_t, size_t> categories = truth.categories_for(detect.labels());
  Answers answers(detect, arguments);
  std::vector<coco::Object> results;
  const bool all_done = run_work(truth.jobs(), arguments, detect, [&](const Item& item) -> Answer {
    return [&, instances = detect.instances(item.image)]() mutable -> Finish {
      truth.tell_size(item.position, vision::size_of_image(item.image));
      for (vision::Instance& found : instances)
        if (const auto category = categories.find(found.index); category != categories.end())
          results.push_back(result_of(std::move(found), item.position, category->second));
      // So that a wrong device or guess shows before the long wait.
      answers.introduce();
      return nullptr;
    };
  });
  if (!arguments.output.empty()) write_results(arguments, truth.dataset.results_json(results));
  const coco::Parts annotated = truth.finish();
  if (const auto list = arguments.options.find("classes"); list != arguments.options.end())
    keep_classes(vision::classes_listed(list->second, detect.labels(), INT64_MAX), categories,
                 truth.dataset);
  const Scores scores(truth.dataset, results, given, annotated);
  answers.print(scores.fields, [&] { return scores.table; });
  return all_done;
}

}  // namespace

bool eval_command(const Arguments& given) {
  const Interruptible interruptible(given.time_limit);
  Arguments arguments = given;
  arguments.annotations = find_annotations(given);
  if (vision::extension_of(arguments.model) != ".json") return measure_model(arguments);
  measure_file(arguments);
  return true;
}

}  // namespace keel::cli
