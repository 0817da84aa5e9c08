// classify, detect, match and upscale.
#include <cmath>

#include "cli/answers.h"
#include "cli/media.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "vision/image/drawing.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

using vision::format;

std::string number(float value, int decimals) {
  return std::isfinite(value) ? format("{:.{}f}", value, decimals) : "null";
}

std::string list_of(std::span<const float> values) {
  std::string text;
  for (const float value : values) text += (text.empty() ? "[" : ",") + number(value, 2);
  return text + "]";
}

template <typename Found, typename Describe>
std::string list_field(const char* name, const std::vector<Found>& all, const Describe& describe) {
  std::string text;
  for (const Found& found : all)
    text += format(R"({}{{{},"score":{}}})", text.empty() ? "" : ",", describe(found),
                   number(found.score, 6));
  return format(R"("{}":[{}])", name, text);
}

template <typename Found>
std::string class_fields(const Found& found) {
  return format(R"("label":{},"class":{})", cli::quoted(found.label), found.index);
}

// The sum turns -0 into 0.
float whole(float value) { return std::round(value) + 0.0F; }

std::string percent(float share) { return format("  {:5.1f}%", 100 * share); }

}  // namespace

bool classify_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const std::vector<Job> jobs = jobs_of(arguments);
  vision::Classifier classify(arguments.model, arguments.options);
  Answers answers(classify, arguments);
  return run_jobs(jobs, arguments, classify, [&](const Item& item, const auto& classes) {
    answers.print(item, list_field("classes", classes, class_fields<vision::Class>), [&] {
      Table table;
      for (const vision::Class& each : classes) table.push_back({percent(each.score), each.label});
      return table;
    });
    return [classes](const Tensor& image) {
      vision::draw_classes(image, classes);
      return image;
    };
  });
}

bool detect_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const std::vector<Job> jobs = jobs_of(arguments);
  vision::Detector detect(arguments.model, arguments.options);
  Answers answers(detect, arguments);
  const auto describe = [](const vision::Detection& found) {
    return class_fields(found) + R"(,"box":)" + list_of(found.box);
  };
  return run_jobs(jobs, arguments, detect, [&](const Item& item, const auto& detections) {
    answers.print(item, list_field("detections", detections, describe), [&] {
      Table table;
      for (const auto& [index, label, score, box] : detections)
        table.push_back({percent(score), label,
                         format("({:.0f}, {:.0f}) to ({:.0f}, {:.0f})", whole(box[0]),
                                whole(box[1]), whole(box[2]), whole(box[3]))});
      return table.empty() ? Table{{"  nothing found"}} : table;
    });
    return [detections](const Tensor& image) {
      vision::draw_detections(image, detections);
      return image;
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
    return format(R"("first":{},"second":{})", list_of(found.first), list_of(found.second));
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
  return transform_jobs(jobs, arguments, [&](const Item& item) {
    Tensor result = upscale(item.image.samples);
    const Shape shape = result.shape();
    if (item.frame.value_or(0) == 0)
      answers.print(
          item, format(R"("width":{},"height":{},{})", shape[1], shape[0], answers.peak_field()),
          [&] { return Table{{"size", format("{}x{}", shape[1], shape[0])}, answers.peak_row()}; });
    return result;
  });
}

}  // namespace keel::cli
