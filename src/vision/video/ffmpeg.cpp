#include "vision/video/ffmpeg.h"

#include <charconv>

#include "platform/path.h"
#include "vision/platform_call.h"
#include "vision/text.h"

namespace keel::vision {

bool Ffmpeg::wait() {
  return call_platform([&] { return PipedProcess::wait(); });
}

double Ffmpeg::read_ticks() {
  constexpr std::string_view kTicks = "pts:";
  std::string line;
  while (line = read_side_line(), !line.empty() && !line.starts_with("frame:")) continue;
  const std::string_view number =
      std::string_view(line).substr(std::min(line.find(kTicks) + kTicks.size(), line.size()));
  double ticks = -1;
  std::from_chars(number.data(), number.data() + number.size(), ticks);
  return ticks;
}

std::string Ffmpeg::complaints() const {
  constexpr size_t kMostBytes = 400;
  return joined(split(trimmed(errors(kMostBytes)), "\n"), "; ");
}

std::unique_ptr<Ffmpeg> start_ffmpeg(const std::string& program, const Words& arguments,
                                     const char* protocols) {
  Words command{program, "-v", "error"};
  for (const std::string& argument : arguments) {
    if (argument == "-i") command.insert(command.end(), {"-protocol_whitelist", protocols});
    command.push_back(argument);
  }
  const std::string if_missing =
      format("this needs FFmpeg 4.2 or later, and `{}` is not on PATH; {}", program,
             os::kIsWindows ? "run `winget install ffmpeg`"
                            : "on Debian or Ubuntu, run `sudo apt install ffmpeg`");
  return call_platform([&] { return std::make_unique<Ffmpeg>(command, if_missing); });
}

// The filter speaks only of frames that have some metadata.
std::string time_printer(const std::string& tick) {
  return "settb=" + tick +
         ",metadata=mode=add:key=keel:value=1,metadata=mode=print:key=keel:file='pipe\\:3'";
}

std::string ffmpeg_version() {
  start_ffmpeg("ffprobe", {"-version"});
  const Words words = split(start_ffmpeg("ffmpeg", {"-version"})->read_all(), " ");
  return words.size() > 2 ? words[2] : "of an unknown version";
}

}  // namespace keel::vision
