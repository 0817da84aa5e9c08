#include "cli/answers.h"
#include "cli/progress.h"
#include "vision/text.h"
#include "vision/video/cuts.h"

namespace keel::cli {
namespace {

using vision::format;

void between_images(const Arguments& arguments) {
  vision::require_image_name(arguments.output);
  const Tensor first = vision::read_image(arguments.files[0]);
  const Tensor second = vision::read_image(arguments.files[1]);
  vision::Interpolator interpolate(arguments.model, arguments.options);
  vision::write_image(interpolate(first, second, arguments.time), arguments.output);
  Answers answers(interpolate, arguments);
  answers.print(format(R"("output":{},{})", cli::quoted(arguments.output), answers.peak_field()),
                [&] { return Table{{"wrote", arguments.output}, answers.peak_row()}; });
}

// Gives each frame with those that follow it, once the next is known.
class Multiplier {
 public:
  Multiplier(vision::Interpolator& interpolate, const Arguments& arguments, double frame_seconds)
      : interpolate_(interpolate), arguments_(arguments), gap_(frame_seconds) {}

  Frames operator()(const std::optional<vision::Frame>& next) {
    std::optional<vision::Thumbnail> thumbnail;
    if (next) thumbnail.emplace(next->pixels);
    Frames made;
    if (last_) {
      // A frame is held across a cut, and the last one so that the video keeps its length.
      const bool is_cut = next && last_thumbnail_->difference(*thumbnail) > arguments_.cut;
      if (is_cut) cuts.push_back(std::to_string(frames));
      if (next) gap_ = next->seconds - last_->seconds;
      for (int64_t step = 0; step < arguments_.factor; ++step) {
        const double time = static_cast<double>(step) / static_cast<double>(arguments_.factor);
        const bool is_held = step == 0 || is_cut || !next;
        made.emplace_back(
            last_->seconds + time * gap_,
            [pixels = is_held ? last_->pixels : interpolate_(last_->pixels, next->pixels, time)] {
              return pixels;
            });
      }
    }
    frames += next.has_value();
    last_ = next;
    last_thumbnail_ = thumbnail;
    return made;
  }

  int64_t frames = 0;
  std::vector<std::string> cuts;  // The first frame after each.

 private:
  vision::Interpolator& interpolate_;
  const Arguments& arguments_;
  double gap_;
  std::optional<vision::Frame> last_;
  std::optional<vision::Thumbnail> last_thumbnail_;
};

void within_video(const Arguments& arguments) {
  if (vision::is_image_file(arguments.files[0]))
    vision::fail(KEEL_INVALID_INPUT, "\"{}\" is an image; give two, or one video",
                 arguments.files[0]);
  const vision::VideoStream video(arguments.files[0]);
  vision::Settings settings = arguments.options;
  settings["depth"] = video.is_deep ? "16" : "8";
  vision::Interpolator interpolate(arguments.model, settings);
  Multiplier multiplier(interpolate, arguments, video.period.value());
  const Stopwatch watch;
  run_video(video, video.dtype(), {video.path, arguments.output}, arguments, std::ref(multiplier));

  Answers answers(interpolate, arguments);
  const int64_t written = multiplier.frames * arguments.factor;
  answers.print(
      format(R"("output":{},"frames_in":{},"frames_out":{},"cuts":[{}],"seconds":{:.3f},{})",
             cli::quoted(arguments.output), multiplier.frames, written,
             vision::joined(multiplier.cuts, ","), watch.seconds(), answers.peak_field()),
      [&] {
        return Table{{"wrote", arguments.output},
                     {"frames", format("{} from {}, in {:.1f} s", written, multiplier.frames,
                                       watch.seconds())},
                     {"cuts", std::to_string(multiplier.cuts.size())},
                     answers.peak_row()};
      });
}

}  // namespace

void interpolate_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  prepare_output(arguments);
  (arguments.files.size() == 2 ? between_images : within_video)(arguments);
}

}  // namespace keel::cli
