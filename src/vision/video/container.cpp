#include "vision/video/container.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

using enum Container::Trait;

constexpr std::string_view kMp4Sound = "aac ac3 eac3 mp3 alac ";
constexpr std::string_view kMpegSound = "aac ac3 eac3 mp2 mp3 ";
constexpr std::string_view kMovSound =
    "aac ac3 eac3 alac pcm_s16le pcm_s16be pcm_s24le pcm_s24be pcm_f32le ";
constexpr unsigned kRaw = kRegular | kSilent;

constexpr Container kContainers[] = {
    {".mp4 .m4v ", "mp4", kTagged | kBoxes | kHevc, "h264", "hevc", nullptr, kMp4Sound, "mov_text"},
    {".mov ", "mov", kTagged | kFields | kBoxes | kHevc, "h264", "prores_ks", "prores_ks",
     kMovSound, "mov_text"},
    {".3gp ", "3gp", 0, "h264", nullptr, nullptr, "aac amr_nb ", "mov_text"},
    {".mkv ", "matroska", kTagged | kFields | kAnyCodec | kHevc, "h264", "hevc", "ffv1", "", "srt"},
    {".webm ", "webm", kTagged, "vp9", nullptr, nullptr, "opus vorbis ", "webvtt"},
    {".ts .mts .m2ts ", "mpegts", kHevc, "h264", "hevc", nullptr, kMpegSound},
    {".avi ", "avi", kRegular | kAnyCodec, "h264", "ffv1", "ffv1", "ac3 mp3 pcm_s16le "},
    {".nut ", "nut", kAnyCodec, "h264", "ffv1", "ffv1"},
    {".flv ", "flv", 0, "h264", nullptr, nullptr, "aac "},
    {".mpg .mpeg ", "mpeg", kRegular, "mpeg2video", nullptr, nullptr, "mp2 ac3 "},
    {".vob ", "vob", kRegular, "mpeg2video", nullptr, nullptr, "mp2 ac3 "},
    {".mxf ", "mxf", kRegular, "mpeg2video"},
    {".wmv .asf ", "asf", kRegular, "msmpeg4"},
    {".ogv ", "ogg", kRegular, "theora"},
    {".ivf ", "ivf", kSilent, "vp9"},
    {".y4m ", "yuv4mpegpipe", kRaw | kFields, "wrapped_avframe"},
    {".h264 .264 ", "h264", kRaw, "h264"},
    {".hevc .h265 .265 ", "hevc", kRaw, "hevc"},
    {".m2v ", "mpeg2video", kRaw, "mpeg2video"},
    {".mjpeg .mjpg .jpg .jpeg ", "mjpeg", kRaw, "mjpeg"},
    {".apng .png ", "apng", kSilent, "apng"},
    {".gif ", "gif", kSilent, "gif"},
};

bool lists(std::string_view list, const std::string& word) {
  return !word.empty() && (' ' + std::string(list)).find(' ' + word + ' ') != std::string::npos;
}

// How often an animation is shown, and for how long its last frame stays.
Words animation_arguments(const VideoStream& source, bool is_gif, int64_t factor) {
  const int64_t plays = source.contents.plays.value_or(is_gif ? 0 : 1);
  const double last =
      (source.contents.plays ? source.last_frame_seconds() : source.period.value()) /
      static_cast<double>(factor);
  if (!is_gif) return {"-plays", std::to_string(plays), "-final_delay", format("{:.4f}", last)};
  // A GIF counts its repeats, with 0 for ever and -1 for none.
  return {"-loop", std::to_string(plays > 1 ? plays - 1 : -plays), "-final_delay",
          std::to_string(std::llround(100 * last))};
}

}  // namespace

const Container* Container::find(const std::string& path, const std::string& source) {
  // Whoever asks for a .png or a .jpg expects one image, unless the source is such a file too.
  if (has_image_name(path) && extension_of(path) != extension_of(source)) return nullptr;
  for (const Container& container : kContainers)
    if (lists(container.extensions, extension_of(path))) return &container;
  return nullptr;
}

const Container& Container::of(const std::string& path, const VideoStream& source) {
  if (const Container* container = find(path, source.path)) return *container;
  fail(KEEL_INVALID_INPUT, "cannot write \"{}\": a video's name must end in .mp4, .mkv or the like",
       path);
}

bool Container::is_that_of(const VideoStream& source) const {
  return lists(extensions, extension_of(source.path)) &&
         std::ranges::count(source.demuxer_names, muxer == "vob" ? "mpeg" : muxer) > 0;
}

const char* Container::codec_for(const VideoStream::Track& track, const VideoStream& source) const {
  const bool is_alike = is_that_of(source);
  const bool is_matroska = muxer == "matroska";
  if (is(kSilent)) return nullptr;
  if (track.type == "audio") {
    if (is_matroska) return is_among(track.codec, {"pcm_bluray", "pcm_dvd"}) ? "flac" : "copy";
    return is_alike || lists(sound, track.codec) ? "copy" : "";
  }
  if (track.type == "subtitle") {
    if (is_alike || (is_matroska && lists("subrip ass webvtt dvd_subtitle dvb_subtitle "
                                          "hdmv_pgs_subtitle ",
                                          track.codec)))
      return "copy";
    return lists("subrip ass ssa webvtt mov_text text ", track.codec) ? subtitles : nullptr;
  }
  // FFmpeg would turn a cover into a video of one frame, in all but MP4.
  const bool has_place = track.type == "video"  ? !track.is_cover || muxer == "mp4"
                         : track.type == "data" ? muxer == "mpegts" && track.codec == "klv"
                                                : track.type == "attachment";
  return is_alike && has_place ? "copy" : nullptr;
}

Words Container::arguments(const VideoStream& source, int64_t factor, Losses& losses) const {
  Words words{"-f", std::string(muxer)};
  if (source.is_file) append(words, {"-map_metadata", "1", "-map_chapters", "1"});
  for (const char* key : {"language", "title", "timecode"})
    if (!source.tag(key).empty())
      append(words, {"-metadata:s:0", format("{}={}", key, source.tag(key))});
  if (muxer == "gif" || muxer == "apng")
    append(words, animation_arguments(source, muxer == "gif", factor));
  // For more than 8 bits, and for alpha.
  if (muxer == "yuv4mpegpipe") append(words, {"-strict", "unofficial"});

  int number = 0;
  for (const VideoStream::Track& track : source.others) {
    const char* const encoder = codec_for(track, source);
    if (!encoder) {
      losses.push_back(format("its stream {} ({})", track.index,
                              track.is_cover ? "cover" : trimmed(track.type + ' ' + track.codec)));
      continue;
    }
    append(words, {"-map", format("1:{}", track.index)});
    ++number;
    if (*encoder != '\0') append(words, {format("-c:{}", number), encoder});
  }
  return words;
}

}  // namespace keel::vision
