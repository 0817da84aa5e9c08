#include "cli/media.h"

#include "cli/outputs.h"
#include "cli/overlap.h"
#include "cli/progress.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

// Many a video has an alpha channel that it does not use, as has every GIF.
bool has_transparency(const vision::VideoStream& video, bool tolerates_damage) {
  if (!video.format.has_alpha) return false;
  vision::VideoReader reader(video, {video.dtype(), 4}, tolerates_damage);
  while (const std::optional<vision::Frame> frame = reader.next()) {
    Interruptible::check();
    if (vision::has_transparency(frame->pixels)) return true;
  }
  return false;
}

[[noreturn]] void refuse_transparency(const std::string& path, const char* choices) {
  vision::fail(KEEL_INVALID_INPUT, "\"{}\" cannot hold the original's transparency; write {}", path,
               choices);
}

}  // namespace

void require_writable(const Tensor& image, const std::string& path, Purpose purpose) {
  vision::require_image_name(path);
  if (purpose == Purpose::Result && vision::has_jpeg_name(path) && vision::has_transparency(image))
    refuse_transparency(path, "a .png");
}

PicturePair::PicturePair(const std::string& first_path, const std::string& second_path)
    : first(vision::read_picture(first_path)), second(vision::read_picture(second_path)) {
  std::tie(first.pixels, second.pixels) = vision::made_alike(first.pixels, second.pixels);
}

void PicturePair::write(const Tensor& result, const std::string& path) const {
  const vision::ColourProfile none;
  vision::Picture picture{result, (first.profile == none ? second : first).profile, first.losses};
  if (second.profile != none && second.profile.as_rgb_icc() != picture.profile.as_rgb_icc())
    picture.losses.emplace_back("the second picture's colour profile, as it has the first's");
  if (second.losses != first.losses)
    picture.losses.insert(picture.losses.end(), second.losses.begin(), second.losses.end());
  warn_of_losses(path, vision::write_picture(picture, path));
}

int64_t run_video(const vision::VideoStream& video, const std::string& output, Purpose purpose,
                  const Arguments& arguments,
                  const std::function<Frames(const std::optional<vision::Frame>&)>& work) {
  Progress progress(video.frame_count * video.fields(), video.first_field ? "fields" : "frames");
  std::optional<vision::VideoWriter> writer;
  if (!output.empty()) {
    const bool is_transparent = has_transparency(video, arguments.tolerates_damage);
    writer.emplace(video, output,
                   vision::VideoWriter::Options{arguments.codec, arguments.factor, is_transparent,
                                                purpose == Purpose::Drawing});
    if (is_transparent && purpose == Purpose::Result && writer->source_format().channels == 3)
      refuse_transparency(output, "a .mov, .mkv or .webm, with no --codec or one that has alpha");
  }
  vision::VideoReader reader(video,
                             writer ? writer->source_format() : vision::VideoReader::Format(),
                             arguments.tolerates_damage);
  Overlap<std::optional<vision::Frame>> reading;
  Overlap<void> writing;
  const auto read = [&] { reading.start([&] { return reader.next(); }); };
  for (read(); reading.size() > 0;) {
    const std::optional<vision::Frame> frame = reading.take();
    if (frame) read();
    Frames made = work(frame);
    if (writing.size() > 0) writing.take();
    if (writer)
      writing.start([&, made = std::move(made)] {
        for (const auto& make : made) writer->write(make());
      });
    if (frame) progress.advance();
  }
  if (!writer) return 0;
  writing.take();
  warn_of_losses(output, writer->finish());
  return writer->frames_written();
}

}  // namespace keel::cli
