#include "vision/video/colour_tags.h"

#include "vision/text.h"

namespace keel::vision {
namespace {

// Where there is no tag, players take such a size for BT.709, and a smaller one for BT.601.
bool is_hd(Size size) { return size.width >= 1280 || size.height > 576; }

}  // namespace

ColourTags::ColourTags(const VideoStream& source, const Encoder& encoder, const PixelFormat& format,
                       Size size, bool holds_tags)
    : matrix_(source.tag("color_space")),
      range_(source.format.name.starts_with("yuvj") ? "pc" : source.tag("color_range")),
      primaries_(source.tag("color_primaries")),
      transfer_(source.tag("color_transfer")) {
  const auto convert_to = [&](const char* matrix, const char* range) {
    matrix_ = matrix;
    range_ = range;
  };
  if (format.colours == PixelFormat::Colours::Rgb) {
    convert_to("gbr", "pc");
  } else if (encoder.is_jpeg()) {
    convert_to("bt470bg", "pc");
  } else if (format.colours != source.format.colours) {
    convert_to(holds_tags ? "bt709" : "smpte170m", "tv");
  } else if (format.colours == PixelFormat::Colours::Yuv && !holds_tags &&
             (range_ == "pc" || !is_among(matrix_, {"", "smpte170m", "bt470bg"}))) {
    convert_to("smpte170m", "tv");
  } else {
    are_those_of_source_ = true;
    if (matrix_.empty() && is_hd(size) && !is_hd(source.size)) matrix_ = "smpte170m";
  }
}

std::string ColourTags::filters(bool is_from_rgb, bool is_interlaced) const {
  const auto known = [](const std::string& tag) { return tag.empty() ? "unknown" : tag; };
  const std::string tags =
      format("setparams=range={}:colorspace={}:color_primaries={}:color_trc={}", known(range_),
             known(matrix_), known(primaries_), known(transfer_));
  std::string scale = format("scale={}:interl={:d}", kScaleFlags, is_interlaced);
  const std::string matrix = matrix_.starts_with("bt2020") ? "bt2020"
                             : matrix_ == "bt470bg"        ? "bt470"
                                                           : matrix_;
  if (is_among(matrix, {"bt709", "bt470", "bt2020", "smpte170m", "smpte240m", "fcc"}))
    scale += ":out_color_matrix=" + matrix;
  if (!range_.empty()) scale += ":out_range=" + range_;
  // FFmpeg 4.4 would stretch samples that have the full range already.
  if (!range_.empty() && !is_from_rgb) scale += ":in_range=" + range_;
  return joined(is_from_rgb ? Words{scale, tags} : Words{tags, scale, tags}, ",");
}

}  // namespace keel::vision
