#include "cli/answers.h"
#include "cli/media.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "vision/text.h"
#include "vision/video/cuts.h"

namespace keel::cli {
namespace {

using vision::format;

vision::Interpolator interpolator_for(const Arguments& arguments, keel_dtype dtype) {
  vision::Settings settings = arguments.options;
  settings["depth"] = dtype == KEEL_UINT16 ? "16" : "8";
  return vision::Interpolator(arguments.model, settings);
}

void between_images(const Arguments& arguments) {
  const PicturePair pair(arguments.files[0], arguments.files[1]);
  const auto [first, second] = std::pair(pair.first.pixels, pair.second.pixels);
  for (const Tensor& image : {first, second})
    require_writable(image, arguments.output, Purpose::Result);
  vision::Interpolator interpolate = interpolator_for(arguments, first.dtype());
  pair.write(interpolate(first, second, arguments.time), arguments.output);
  Answers answers(interpolate, arguments);
  answers.print(format(R"("output":{},{})", cli::quoted(arguments.output), answers.peak_field()),
                [&] { return Table{{"wrote", arguments.output}, answers.peak_row()}; });
}

// Gives each frame, or each field of an interlaced video, with those that follow it, once the next
// is known.
class Multiplier {
 public:
  Multiplier(vision::Interpolator& interpolate, const Arguments& arguments,
             const vision::VideoStream& video)
      : interpolate_(interpolate),
        arguments_(arguments),
        fields_(video.fields()),
        gap_(video.period.value() / static_cast<double>(fields_)) {}

  Frames operator()(const std::optional<vision::Frame>& next) {
    std::optional<vision::Thumbnail> thumbnail;
    if (next) thumbnail.emplace(next->pixels);
    Frames made;
    if (last_) {
      // A frame is held across a cut, and the last one so that the video keeps its length.
      const bool is_cut = next && last_thumbnail_->difference(*thumbnail) > arguments_.cut;
      if (is_cut) cuts.push_back(std::to_string(frames()));
      if (next) gap_ = next->seconds - last_->seconds;
      for (int64_t step = 0; step < arguments_.factor; ++step) {
        const double time = static_cast<double>(step) / static_cast<double>(arguments_.factor);
        const bool is_held = step == 0 || is_cut || !next;
        vision::Frame frame =
            is_held ? *last_ : vision::Frame{interpolate_(last_->pixels, next->pixels, time)};
        frame.seconds = last_->seconds + time * gap_;
        made.emplace_back([frame] { return frame; });
      }
    }
    pictures_ += next.has_value();
    last_ = next;
    last_thumbnail_ = thumbnail;
    return made;
  }

  int64_t frames() const { return pictures_ / fields_; }

  std::vector<std::string> cuts;  // The first frame after each.

 private:
  vision::Interpolator& interpolate_;
  const Arguments& arguments_;
  int64_t fields_;
  int64_t pictures_ = 0;
  double gap_;
  std::optional<vision::Frame> last_;
  std::optional<vision::Thumbnail> last_thumbnail_;
};

void within_video(const Arguments& arguments) {
  const std::string& input = arguments.files[0];
  const std::optional<vision::Source> source = vision::Source::named(input);
  if (source ? source->is_picture : !vision::contents_of(input).is_video)
    vision::fail(KEEL_INVALID_INPUT, "\"{}\" is an image; give two, or one video", input);
  vision::Video video = open_video(input, source, arguments);
  vision::Interpolator interpolate = interpolator_for(arguments, video.stream().dtype());
  Answers answers(interpolate, arguments);
  if (interpolate.statistics() != "{}") answers.introduce();
  Multiplier multiplier(interpolate, arguments, video.stream());
  const Stopwatch watch;
  const VideoWork work{.each = [&](const vision::Frame& frame,
                                   int64_t) { return [&, frame] { return multiplier(frame); }; },
                       .last = [&] { return multiplier(std::nullopt); }};
  Workers runners(1);
  const int64_t written = run_video(video, arguments.output, arguments, work, runners);
  answers.print(
      format(R"("output":{},"frames_in":{},"frames_out":{},"cuts":[{}],"seconds":{:.3f},{})",
             cli::quoted(arguments.output), multiplier.frames(), written,
             vision::joined(multiplier.cuts, ","), watch.seconds(), answers.peak_field()),
      [&] {
        return Table{{"wrote", arguments.output},
                     {"frames", format("{} from {}, in {:.1f} s", written, multiplier.frames(),
                                       watch.seconds())},
                     {"cuts", std::to_string(multiplier.cuts.size())},
                     answers.peak_row()};
      });
}

}  // namespace

void interpolate_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  prepare_output(arguments, Product::Media);
  (arguments.files.size() == 2 ? between_images : within_video)(arguments);
}

}  // namespace keel::cli
