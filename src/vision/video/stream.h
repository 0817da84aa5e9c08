// What ffprobe says of a video.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>

#include "vision/image/picture.h"
#include "vision/video/ffmpeg.h"

namespace keel::vision {

struct PixelFormat {
  enum class Colours : uint8_t { Yuv, Rgb, Grey };

  std::string name;
  Colours colours = Colours::Yuv;
  int depth = 8;
  bool has_alpha = false;
  Size chroma_step{1, 1};   // How many pixels share a sample of chroma.
  bool is_reduced = false;  // To a palette, or to fewer than 8 bits.
};

// HDR's static metadata.
struct Hdr {
  // The mastering display: x and y of red, green, blue and white, then its most and least nits.
  std::optional<std::array<double, 10>> display;
  std::optional<std::pair<int64_t, int64_t>> light;  // MaxCLL and MaxFALL.
};

// The main video stream of a file or a source.
struct VideoStream {
  struct Fraction {
    int64_t numerator = 0;
    int64_t denominator = 1;

    double value() const {
      return static_cast<double>(numerator) / static_cast<double>(denominator);
    }
    // As FFmpeg takes it.
    std::string text(int64_t divisor = 1) const;
  };
  // Another stream of the file, as ffprobe words it.
  struct Track {
    int64_t index = 0;
    std::string type;
    std::string codec;
    bool is_cover = false;
  };

  explicit VideoStream(std::string its_path);
  // For a source, whose Connection fills in all but what this FFmpeg has.
  VideoStream();

  // As ffprobe words it. Empty if it is unknown.
  std::string tag(const std::string& key) const;
  keel_dtype dtype() const { return format.depth > 8 ? KEEL_UINT16 : KEEL_UINT8; }
  // How many pictures a frame has: two fields, or one.
  int64_t fields() const { return first_field ? 2 : 1; }
  // The arguments that open the file.
  Words input() const;
  // FFmpeg counts a transport stream's times from the first of the streams in use. This is an empty
  // output that uses the pictures and the sound of input `number`, so that all commands count
  // alike.
  Words common_origin(int number) const;
  // It reads the whole file.
  double last_frame_seconds() const;

  std::string path;  // Or a source's name.
  bool is_file = true;
  bool is_live = false;
  Contents contents;
  Words demuxer_names;
  int64_t index = 0;
  std::map<std::string, std::string> tags;
  std::vector<Track> others;
  PixelFormat format;
  std::map<std::string, PixelFormat> known_formats;  // All that this FFmpeg has.
  FfmpegRelease release;
  std::string icc;  // For RGB.
  Hdr hdr;
  // What it has that a copy may lack, each as a phrase: "its chapters".
  std::set<std::string> properties;

  Size size;  // Once it is upright.
  bool is_turned = false;
  // If it is interlaced, the first row of the earlier field: 0 or 1.
  std::optional<int64_t> first_field;
  // It is interlaced and rotated, so that its fields are no longer those rows.
  bool has_rotated_fields = false;

  Fraction tick;           // The seconds in which its times are counted.
  Fraction period{1, 25};  // The seconds of a frame, on average.
  Fraction shortest_period{1, 25};
  int64_t frame_count = 0;  // Roughly. 0 if it is unknown.
};

}  // namespace keel::vision
