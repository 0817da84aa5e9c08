#include "vision/video/ffmpeg.h"

#include "platform/path.h"
#include "vision/platform_call.h"
#include "vision/text.h"

namespace keel::vision {

bool Ffmpeg::wait() {
  return call_platform([&] { return PipedProcess::wait(); });
}

std::string Ffmpeg::complaints() const {
  constexpr size_t kMostBytes = 400;
  return joined(split(trimmed(errors(kMostBytes)), "\n"), "; ");
}

std::unique_ptr<Ffmpeg> start_ffmpeg(const std::string& program, const Words& arguments) {
  Words command{program, "-v", "error"};
  for (const std::string& argument : arguments) {
    if (argument == "-i") command.insert(command.end(), {"-protocol_whitelist", "file,pipe,fd"});
    command.push_back(argument);
  }
  const std::string if_missing =
      format("video needs FFmpeg 4.2 or later, and `{}` is not on PATH; {}", program,
             os::kIsWindows ? "run `winget install ffmpeg`"
                            : "on Debian or Ubuntu, run `sudo apt install ffmpeg`");
  return call_platform([&] { return std::make_unique<Ffmpeg>(command, if_missing); });
}

std::string ffmpeg_version() {
  start_ffmpeg("ffprobe", {"-version"});
  const Words words = split(start_ffmpeg("ffmpeg", {"-version"})->read_all(), " ");
  return words.size() > 2 ? words[2] : "of an unknown version";
}

}  // namespace keel::vision
