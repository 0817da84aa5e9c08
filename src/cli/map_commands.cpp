// segment and depth.
#include <charconv>

#include "cli/answers.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "vision/drawing/drawing.h"
#include "vision/drawing/maps.h"
#include "vision/model/choices.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

using vision::BadSetting;
using vision::format;

// That of --write, or else the one that the name of -o asks for, or else `usual`.
std::string form_to_write(const Arguments& arguments, const std::string& usual) {
  if (arguments.output.empty() && !arguments.form.empty())
    throw BadSetting("--write has no effect without -o");
  if (!arguments.form.empty()) return arguments.form;
  return vision::extension_of(arguments.output) == ".npy" ? "array" : usual;
}

std::vector<Job> jobs_for(const Arguments& arguments, const std::string& form) {
  const bool needs_png = vision::is_among(form, {"cutout", "grey"});
  std::vector<Job> jobs = jobs_of(arguments, form == "array" ? ".npy" : needs_png ? ".png" : "");
  for (const Job& job : jobs)
    if (form == "array" ? vision::has_image_name(job.output)
                        : vision::extension_of(job.output) == ".npy")
      throw BadSetting(
          format("cannot write \"{}\": --write array is for a picture's .npy file, "
                 "which takes no other form",
                 job.output));
  return jobs;
}

Finish write_array(const Item& item, const Tensor& map) {
  if (item.frame) vision::fail(KEEL_INVALID_INPUT, "a video's maps cannot be one .npy file");
  write_tensor(item.job.output, map);
  return nullptr;
}

// A map's pixels are no colours of the original's, and so a picture of it has no profile.
Finish write_map(const Item& item, const Tensor& pixels, bool is_grey) {
  if (item.frame)
    return [pixels](const Tensor& original) {
      return vision::converted(pixels, original.dtype(), vision::channels_of(original));
    };
  const bool is_jpeg = vision::has_jpeg_name(item.job.output);
  vision::write_picture(
      {is_jpeg ? vision::converted(pixels, KEEL_UINT8, 3) : pixels, {.is_plain_grey = is_grey}, {}},
      item.job.output);
  return nullptr;
}

std::string size_fields(const Tensor& map) {
  return format(R"("width":{},"height":{})", map.shape()[1], map.shape()[0]);
}

std::optional<vision::Rgb> background_of(const Arguments& arguments) {
  if (arguments.background.empty()) return std::nullopt;
  const std::string text = arguments.background.substr(arguments.background[0] == '#' ? 1 : 0);
  uint32_t number = 0;
  const char* end = text.data() + text.size();
  if (text.size() != 6 || std::from_chars(text.data(), end, number, 16).ptr != end)
    throw BadSetting(format("--background is \"{}\"; expected RRGGBB, such as 00b140", text));
  return vision::Rgb{static_cast<uint8_t>(number >> 16), static_cast<uint8_t>(number >> 8),
                     static_cast<uint8_t>(number)};
}

Finish write_matte(const Item& item, const Tensor& matte, const std::string& form,
                   std::optional<vision::Rgb> background) {
  if (form == "grey") return write_map(item, vision::in_grey(matte, {0, 1}, KEEL_UINT8), true);
  if (form == "overlay")
    return [matte](const Tensor& image) {
      vision::draw_matte(image, matte);
      return image;
    };
  if (item.frame || vision::has_jpeg_name(item.job.output))
    background = background.value_or(vision::Rgb{255, 255, 255});
  return [=](const Tensor& image) { return vision::cut_out(image, matte, background); };
}

// `names` is how many classes have one, so that all of a folder's maps get the same depth.
Finish write_numbers(const Item& item, const Tensor& map, const std::vector<vision::Class>& classes,
                     size_t names) {
  if (vision::extension_of(item.job.output) != ".png" || item.frame)
    vision::fail(KEEL_INVALID_INPUT, "only a .png or .npy file keeps the classes' numbers exactly");
  const int64_t largest = std::ranges::max(classes, {}, &vision::Class::index).index;
  const bool is_deep = names > 256 || largest > 255;
  return write_map(item,
                   vision::in_grey(map.cast(KEEL_FLOAT32), {0, is_deep ? 65535.0F : 255.0F},
                                   is_deep ? KEEL_UINT16 : KEEL_UINT8),
                   true);
}

}  // namespace

bool segment_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const std::optional<vision::Rgb> background = background_of(arguments);
  vision::Style style{vision::Font(arguments.font), {}};
  vision::Segmenter segment(arguments.model, arguments.options);
  const std::vector<std::string> labels = segment.labels();
  const std::string form = form_to_write(arguments, segment.gives_matte() ? "cutout" : "overlay");
  if (form == "cutout" && !segment.gives_matte())
    throw BadSetting("the model has several classes; say which to cut out with --classes");
  if (background && form != "cutout") throw BadSetting("--background is only for a cut-out");
  Answers answers(segment, arguments);

  return run_work(jobs_for(arguments, form), arguments, segment, [&](const Item& item) -> Answer {
    const Tensor map = segment(item.image);
    const std::vector<vision::Class> classes =
        segment.gives_matte() ? std::vector<vision::Class>() : vision::classes_in(map, labels);
    const bool is_drawn = !item.job.output.empty() && form == "overlay" && !segment.gives_matte();
    Finish finish = item.job.output.empty() || is_drawn ? nullptr
                    : form == "array"                   ? write_array(item, map)
                    : segment.gives_matte()             ? write_matte(item, map, form, background)
                                            : write_numbers(item, map, classes, labels.size());
    std::string fields = list_field("classes", classes, class_fields<vision::Class>, "share");
    Table table = table_of_classes(classes);
    if (segment.gives_matte()) {
      const float share = vision::mean_of(map);
      fields = R"("share":)" + json_number(share, 6);
      table = {{percent(share), "foreground"}};
    }
    fields = size_fields(map) + ',' + fields;
    return [=, &answers, &item, &style]() -> Finish {
      answers.print(item, fields, [&] { return table; });
      if (!is_drawn) return finish;
      style.palette.add(classes);
      return [map, classes, style](const Tensor& image) {
        vision::draw_class_map(image, map, classes, style);
        return image;
      };
    };
  });
}

bool depth_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const std::string form = form_to_write(arguments, "colours");
  const std::vector<Job> jobs = jobs_for(arguments, form);
  vision::DepthEstimator estimate(arguments.model, arguments.options);
  Answers answers(estimate, arguments);
  return run_work(jobs, arguments, estimate, [&](const Item& item) -> Answer {
    const Tensor map = estimate(item.image);
    const vision::Range range = vision::range_of(map);
    if (range.least > range.most)
      vision::fail(KEEL_UNSUPPORTED, "the model gives no depth that is a number");
    Finish finish = item.job.output.empty() ? nullptr
                    : form == "array"       ? write_array(item, map)
                    : form == "grey"
                        ? write_map(item, vision::in_grey(map, range, KEEL_UINT16), true)
                        : write_map(item, vision::in_colours(map, range), false);
    return [&, finish, range, size = size_fields(map)] {
      answers.print(item, format(R"({},"min":{},"max":{})", size, range.least, range.most), [&] {
        return Table{{format("  from {:.4g} to {:.4g}", range.least, range.most)}};
      });
      return finish;
    };
  });
}

}  // namespace keel::cli
