#include "vision/video/matroska.h"

#include <bit>
#include <cmath>

#include "vision/bytes.h"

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
  kCodecPrivate = 0x63a2,
  kDefaultDuration = 0x23e383,
  kVideo = 0xe0,
  kPixelWidth = 0xb0,
  kPixelHeight = 0xba,
  kUncompressedFourCc = 0x2eb524,
  kColour = 0x55b0,
  kMaxCll = 0x55bc,
  kMaxFall = 0x55bd,
  kMasteringMetadata = 0x55d0,  // Its elements have the numbers that follow.
  kCluster = 0x1f43b675,
  kTimestamp = 0xe7,
  kSimpleBlock = 0xa3,
};

constexpr uint64_t kUnknownSize = (uint64_t{1} << 56) - 1;
constexpr double kTicksASecond = 1e6;

std::string opening(Id id, uint64_t size) {
  const std::string name = big_endian(id, 4);
  return name.substr(name.find_first_not_of('\0')) + big_endian(size | uint64_t{1} << 56, 8);
}

std::string element(Id id, const std::string& content) {
  return opening(id, content.size()) + content;
}
std::string element(Id id, int64_t number) { return element(id, big_endian(number, 8)); }

std::string colour_element(const Hdr& hdr) {
  std::string content;
  if (hdr.light)
    content = element(kMaxCll, hdr.light->first) + element(kMaxFall, hdr.light->second);
  if (hdr.display) {
    std::string values;
    uint32_t id = kMasteringMetadata;
    for (const double value : *hdr.display)
      values += element(static_cast<Id>(++id), std::bit_cast<int64_t>(value));
    content += element(kMasteringMetadata, values);
  }
  return content.empty() ? "" : element(kColour, content);
}

// Matroska names PNG as Windows does, in a BITMAPINFOHEADER.
std::string png_codec(Size size) {
  constexpr size_t kHeaderBytes = 40;
  std::string header = little_endian(kHeaderBytes, 4) + little_endian(size.width, 4) +
                       little_endian(size.height, 4) + little_endian(1, 2) + little_endian(24, 2) +
                       std::string(kPngCode);
  header.resize(kHeaderBytes);
  return element(kCodecId, "V_MS/VFW/FOURCC") + element(kCodecPrivate, header);
}

}  // namespace

std::string matroska_header(Size size, const std::string& code, double frame_seconds,
                            const Hdr& hdr) {
  const std::string video = element(kPixelWidth, size.width) + element(kPixelHeight, size.height) +
                            element(kUncompressedFourCc, code) + colour_element(hdr);
  const std::string track =
      element(kTrackNumber, 1) + element(kTrackType, 1) + element(kLanguage, "und") +
      (code == kPngCode ? png_codec(size) : element(kCodecId, "V_UNCOMPRESSED")) +
      element(kDefaultDuration, std::llround(frame_seconds * 1e9)) + element(kVideo, video);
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
