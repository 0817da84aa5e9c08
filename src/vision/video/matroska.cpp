#include "vision/video/matroska.h"

#include <cmath>

namespace keel::vision {
namespace {

enum Id : uint32_t {
  kEbml = 0x1a45dfa3,
  kDocType = 0x4282,
  kSegment = 0x18538067,
  kInfo = 0x1549a966,
  kTimestampScale = 0x2ad7b1,
  kTracks = 0x1654ae6b,
  kTrackEntry = 0xae,
  kTrackNumber = 0xd7,
  kTrackType = 0x83,
  kLanguage = 0x22b59c,
  kCodecId = 0x86,
  kDefaultDuration = 0x23e383,
  kVideo = 0xe0,
  kPixelWidth = 0xb0,
  kPixelHeight = 0xba,
  kUncompressedFourCc = 0x2eb524,
  kCluster = 0x1f43b675,
  kTimestamp = 0xe7,
  kSimpleBlock = 0xa3,
};

constexpr uint64_t kUnknownSize = (uint64_t{1} << 56) - 1;
constexpr double kTicksASecond = 1e6;

std::string big_endian(uint64_t number) {
  std::string bytes;
  for (int shift = 56; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string opening(Id id, uint64_t size) {
  const std::string name = big_endian(id);
  return name.substr(name.find_first_not_of('\0')) + big_endian(size | uint64_t{1} << 56);
}

std::string element(Id id, const std::string& content) {
  return opening(id, content.size()) + content;
}
std::string element(Id id, int64_t number) { return element(id, big_endian(number)); }

}  // namespace

std::string matroska_header(Size size, keel_dtype dtype, double frame_seconds) {
  // FFmpeg's code for packed RGB ends in the bits of a pixel.
  const std::string code = std::string("RGB") + static_cast<char>(dtype == KEEL_UINT16 ? 48 : 24);
  const std::string video = element(kPixelWidth, size.width) + element(kPixelHeight, size.height) +
                            element(kUncompressedFourCc, code);
  const std::string track = element(kTrackNumber, 1) + element(kTrackType, 1) +
                            element(kLanguage, "und") + element(kCodecId, "V_UNCOMPRESSED") +
                            element(kDefaultDuration, std::llround(frame_seconds * 1e9)) +
                            element(kVideo, video);
  return element(kEbml, element(kDocType, "matroska")) + opening(kSegment, kUnknownSize) +
         element(kInfo, element(kTimestampScale, std::llround(1e9 / kTicksASecond))) +
         element(kTracks, element(kTrackEntry, track));
}

std::string matroska_frame_header(double seconds, size_t bytes) {
  const std::string key_frame_of_track_1("\x81\0\0\x80", 4);
  const std::string start = element(kTimestamp, std::llround(seconds * kTicksASecond)) +
                            opening(kSimpleBlock, key_frame_of_track_1.size() + bytes) +
                            key_frame_of_track_1;
  return opening(kCluster, start.size() + bytes) + start;
}

}  // namespace keel::vision
