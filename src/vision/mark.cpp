#include "vision/mark.h"

#include <algorithm>
#include <optional>

#include "platform/file_metadata.h"
#include "vision/bytes.h"
#include "vision/image/codecs.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr const char* kAttribute = "user.keel";
// The mark is this near to the file's start or to its end.
constexpr size_t kReach = 256;

// Its length is the same for any size, and even, as a chunk of AVI must be.
std::string mark_for(size_t file_bytes) {
  return format("Written by Keel, in {:016} bytes", file_bytes);
}

// JSON has no comments, so there it is the size in binary, as a line of spaces and tabs.
std::string blank_mark_for(size_t file_bytes) {
  std::string line = format("{:048b}\n", file_bytes);
  std::ranges::replace(line, '0', ' ');
  std::ranges::replace(line, '1', '\t');
  return line;
}

// Many readers of .npy allow nothing but the usual header and the data. So its mark is that the
// header's last comma and space have changed places, which no program keeps when it saves.
constexpr std::string_view kNpyStart = "\x93NUMPY";
constexpr std::string_view kNpyMark = ") ,}";

std::string npy_header(const std::string& path) {
  const std::string start = read_part(path, 0, 10);
  if (!start.starts_with(kNpyStart)) return "";
  return read_part(path, 0, start.size() + number_at(start, 8, 2, false));
}

// An attribute outlives an edit in place, so it also gives the time of the last change.
std::string attribute_for(const std::string& path) {
  const os::FileStatus status = os::status_of(path).value_or(os::FileStatus());
  return format("{}, at {}", mark_for(status.bytes), status.changed);
}

struct Insertion {
  size_t offset;
  std::string bytes;
};

// The mark for `final_bytes`, as something that readers of the format pass over.
std::optional<Insertion> insertion_of(const std::string& path, const std::string& ending,
                                      size_t final_bytes) {
  using namespace std::string_literals;
  constexpr size_t kJfifHeaderBytes = 20;
  constexpr size_t kPngEndBytes = 12;
  constexpr size_t kTransportPayloadBytes = 184;
  const std::string text = mark_for(final_bytes);
  const size_t end = file_size(path);
  const size_t size = text.size();
  const std::string jpeg_comment = "\xff\xfe" + big_endian(size + 2, 2) + text;
  const std::string null_packet =
      "\x47\x1f\xff\x10" + text + std::string(kTransportPayloadBytes - size, '\xff');
  if (is_jpeg_ending(ending)) {
    const bool has_jfif_header = read_part(path, 0, 4).ends_with("\xff\xe0");
    return {{has_jfif_header ? kJfifHeaderBytes : 2, jpeg_comment}};
  }
  if (is_among(ending, {".mjpeg", ".mjpg"})) return {{end - 2, jpeg_comment}};
  if (is_among(ending, {".png", ".apng"}))
    return {{end - kPngEndBytes, png_chunk("tEXt", "Software\0"s + text)}};
  if (ending == ".gif") return {{end - 1, "\x21\xfe" + big_endian(size, 1) + text + '\0'}};
  if (is_among(ending, {".mp4", ".m4v", ".mov", ".3gp"}))
    return {{end, big_endian(size + 8, 4) + "free" + text}};
  if (is_among(ending, {".mkv", ".webm"}))  // A Void element.
    return {{end, "\xec" + big_endian(0x80 | size, 1) + text}};
  if (ending == ".avi") return {{end, "JUNK" + little_endian(size, 4) + text}};
  if (is_among(ending, {".ts", ".mts"})) return {{end, null_packet}};
  if (ending == ".m2ts") return {{end, big_endian(0, 4) + null_packet}};
  if (is_among(ending, {".mpg", ".mpeg", ".vob"}))  // A packet of the padding stream.
    return {{end, "\0\0\1\xbe"s + big_endian(size, 2) + text}};
  if (ending == ".html") return {{end, "<!-- " + text + " -->\n"}};
  if (ending == ".json") return {{end, blank_mark_for(final_bytes)}};
  return std::nullopt;
}

void add_mark_to(const std::string& path, const std::string& ending) {
  if (ending == ".npy") return write_part(path, npy_header(path).rfind(')'), kNpyMark);
  const size_t size = file_size(path);
  const std::optional<Insertion> trial = insertion_of(path, ending, 0);
  if (!trial) return os::set_attribute(path, kAttribute, attribute_for(path));
  const auto [offset, bytes] = insertion_of(path, ending, size + trial->bytes.size()).value();
  write_part(path, offset, bytes + read_part(path, offset, size - offset));
}

}  // namespace

void add_mark(PendingFile& pending, std::string ending) {
  if (ending.empty()) ending = extension_of(pending.path());
  pending.edit([&](const std::string& path) { add_mark_to(path, ending); });
}

bool has_mark(const std::string& path) {
  const size_t size = file_size(path);
  const std::string ends =
      read_part(path, 0, kReach) + read_part(path, size - std::min(size, kReach), kReach);
  return ends.find(mark_for(size)) != std::string::npos || ends.ends_with(blank_mark_for(size)) ||
         npy_header(path).find(kNpyMark) != std::string::npos ||
         os::attribute(path, kAttribute) == attribute_for(path);
}

}  // namespace keel::vision
