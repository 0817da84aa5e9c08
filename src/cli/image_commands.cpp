// classify, detect, match and upscale.
#include <cmath>
#include <map>
#include <numbers>
#include <utility>

#include "cli/answers.h"
#include "cli/media.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "vision/drawing/drawing.h"
#include "vision/image/mask.h"
#include "vision/model/choices.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

using vision::format;

// The sum turns -0 into 0.
float whole(float value) { return std::round(value) + 0.0F; }

std::string instance_fields(const vision::Instance& found) {
  std::string fields = class_fields(found) + R"(,"box":)" + json_list(found.box);
  if (found.track > 0) fields += format(R"(,"track":{})", found.track);
  std::vector<std::string> corners;
  if (found.corners)
    for (const std::array<float, 2>& corner : *found.corners) corners.push_back(json_list(corner));
  if (!corners.empty()) fields += format(R"(,"corners":[{}])", vision::joined(corners, ","));
  std::vector<std::string> points;
  points.reserve(found.keypoints.size());
  for (const auto& [x, y, score] : found.keypoints)
    points.push_back(
        format("[{},{},{}]", json_number(x, 2), json_number(y, 2), json_number(score, 6)));
  if (!points.empty()) fields += format(R"(,"keypoints":[{}])", vision::joined(points, ","));
  return found.mask ? fields + R"(,"mask":)" + vision::json_of(*found.mask) : fields;
}

std::vector<std::string> instance_row(const vision::Instance& found) {
  const std::array<float, 4>& box = found.box;
  std::vector<std::string> row{
      percent(found.score),
      found.track > 0 ? format("#{} {}", found.track, found.label) : found.label,
      format("({:.0f}, {:.0f}) to ({:.0f}, {:.0f})", whole(box[0]), whole(box[1]), whole(box[2]),
             whole(box[3]))};
  if (found.mask) row.push_back(format("a mask of {} pixels", vision::Runs(*found.mask).area()));
  if (!found.keypoints.empty()) row.push_back(format("{} keypoints", found.keypoints.size()));
  if (found.corners) {
    const auto& [head, tail] = std::tie((*found.corners)[0], (*found.corners)[3]);
    const double angle = std::atan2(head[1] - tail[1], head[0] - tail[0]);
    row.push_back(format("turned by {} degrees", std::lround(angle * 180 / std::numbers::pi)));
  }
  return row;
}

// For --track. Each video has its own tracks, and so have the pictures of each folder.
class Tracks {
 public:
  // Lowers the detector's threshold, as doubtful objects help to keep tracks alive.
  explicit Tracks(vision::Settings& settings) {
    constexpr double kDoubtful = 0.1;
    vision::Choices choices(settings);
    choices.default_to({{"threshold", "0.25"}});
    const double threshold = choices.number("threshold", 0, 1);
    settings["threshold"] = format("{}", std::min(threshold, kDoubtful));
    threshold_ = static_cast<float>(threshold);
  }

  std::vector<vision::Instance> follow(const Item& item, std::vector<vision::Instance> found) {
    const std::string sequence = item.frame ? item.job.input : core::os::folder_of(item.job.input);
    if (item.frame == 0) trackers_.erase(sequence);
    return trackers_.try_emplace(sequence, threshold_).first->second(std::move(found));
  }

 private:
  float threshold_;
  // A subfolder or a video may come between two of a folder's pictures.
  std::map<std::string, vision::Tracker> trackers_;
};

}  // namespace

bool classify_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const std::vector<Job> jobs = jobs_of(arguments);
  vision::Style style{vision::Font(arguments.font), {}};
  vision::Classifier classify(arguments.model, arguments.options);
  Answers answers(classify, arguments);
  return run_jobs(jobs, arguments, classify, [&](const Item& item, const auto& classes) -> Finish {
    answers.print(item, list_field("classes", classes, class_fields<vision::Class>),
                  [&] { return table_of_classes(classes); });
    if (item.job.output.empty()) return nullptr;
    style.palette.add(classes);
    return [classes, style](const Tensor& image) {
      vision::draw_classes(image, classes, style);
      return image;
    };
  });
}

bool detect_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const std::vector<Job> jobs = jobs_of(arguments);
  vision::Style style{vision::Font(arguments.font), {}};
  vision::Settings settings = arguments.options;
  std::optional<Tracks> tracks;
  if (arguments.tracks) tracks.emplace(settings);
  vision::Detector detect(arguments.model, settings);
  Answers answers(detect, arguments);
  const auto describe = [&](const Item& item, const std::vector<vision::Instance>& found) {
    return answers.text_of(item, list_field("detections", found, instance_fields), [&] {
      Table table;
      for (const vision::Instance& each : found) table.push_back(instance_row(each));
      return table.empty() ? Table{{"  nothing found"}} : table;
    });
  };
  return run_work(jobs, arguments, detect, [&](const Item& item) -> Answer {
    std::vector<vision::Instance> instances = detect.instances(item.image);
    std::string text = tracks ? "" : describe(item, instances);
    return [&, found = std::move(instances), text = std::move(text)]() mutable -> Finish {
      if (tracks) {
        found = tracks->follow(item, std::move(found));
        text = describe(item, found);
      }
      answers.print(text);
      if (item.job.output.empty()) return nullptr;
      style.palette.add(found);
      return [found = std::move(found), style](const Tensor& image) {
        vision::draw_instances(image, found, style);
        return image;
      };
    };
  });
}

void match_command(const Arguments& arguments) {
  constexpr size_t kMostRows = 10;
  const Interruptible interruptible(arguments.time_limit);
  vision::Settings settings = arguments.options;
  if (arguments.files.size() == 3) settings["matcher"] = arguments.files.front();
  const std::span paths = std::span(arguments.files).last(2);
  if (!arguments.output.empty()) {
    prepare_output(arguments, Product::Media);
    vision::require_image_name(arguments.output);
  }
  const PicturePair pair(paths[0], paths[1]);
  const auto [first, second] = std::pair(pair.first.pixels, pair.second.pixels);
  vision::Matcher match(arguments.model, settings);
  std::vector<vision::Match> matches =
      match(vision::converted(first, KEEL_UINT8, 3), vision::converted(second, KEEL_UINT8, 3));
  if (!arguments.output.empty())
    pair.write(vision::picture_of_matches(first, second, matches), arguments.output);

  std::ranges::stable_sort(matches, std::greater(), &vision::Match::score);
  const auto describe = [](const vision::Match& found) {
    return format(R"("first":{},"second":{})", json_list(found.first), json_list(found.second));
  };
  const std::string images =
      format(R"("images":[{},{}],)", cli::quoted(paths[0]), cli::quoted(paths[1]));
  Answers(match, arguments).print(images + list_field("matches", matches, describe), [&] {
    Table table{{format("{} matches{}", matches.size(),
                        matches.size() > kMostRows ? ", which --json lists; the surest:" : "")}};
    for (const auto& [from, to, score] :
         std::span(matches).first(std::min(matches.size(), kMostRows)))
      table.push_back({percent(score), format("({:.1f}, {:.1f})", from[0], from[1]),
                       format("({:.1f}, {:.1f})", to[0], to[1])});
    return table;
  });
}

bool upscale_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const std::vector<Job> jobs = jobs_of(arguments);
  vision::Upscaler upscale(arguments.model, arguments.options);
  Answers answers(upscale, arguments);
  return transform_jobs(
      jobs, arguments, [&](const Item& item, const vision::Upscaler::RowSink& sink) {
        std::optional<Tensor> result;
        Shape shape;
        if (sink) {
          upscale(item.image.samples, [&](const Tensor& rows, int64_t height) {
            shape = {height, rows.shape()[1]};
            sink(rows, height);
          });
        } else {
          shape = result.emplace(upscale(item.image.samples)).shape();
        }
        if (item.frame.value_or(0) == 0)
          answers.print(
              item,
              format(R"("width":{},"height":{},{})", shape[1], shape[0], answers.peak_field()),
              [&] {
                return Table{{"size", format("{}x{}", shape[1], shape[0])}, answers.peak_row()};
              });
        return result;
      });
}

}  // namespace keel::cli
