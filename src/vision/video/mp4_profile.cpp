// The boxes are those of ISO/IEC 14496-12.
#include "vision/video/mp4_profile.h"

#include <vector>

#include "vision/bytes.h"
#include "vision/files.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr size_t kHeaderBytes = 8;

struct Box {
  size_t start = 0;
  size_t size = 0;
};

// The first from `start` on whose name begins so.
Box find_box(const std::string& path, size_t start, std::string_view name) {
  while (true) {
    const std::string header = read_part(path, start, 2 * kHeaderBytes);
    const size_t size = number_at(header, 0, 4);
    const Box box{start, size == 1 ? number_at(header, kHeaderBytes, 8) : size};
    if (box.size < kHeaderBytes)
      fail(KEEL_IO, "FFmpeg has left no \"{}\" box in \"{}\"", name, path);
    if (header.substr(4).starts_with(name)) return box;
    start += box.size;
  }
}

}  // namespace

void add_profile_to_mp4(const std::string& path, const std::string& icc) {
  const std::string colour = big_endian(kHeaderBytes + 4 + icc.size(), 4) + "colrprof" + icc;
  std::vector<Box> holders;
  for (const char* name : {"moov", "trak", "mdia", "minf", "stbl", "stsd"})
    holders.push_back(
        find_box(path, holders.empty() ? 0 : holders.back().start + kHeaderBytes, name));
  // The codec's own box follows a version and a count.
  holders.push_back(find_box(path, holders.back().start + 2 * kHeaderBytes, ""));
  const size_t at = holders.back().start + holders.back().size;
  const size_t end = holders.front().start + holders.front().size;
  write_part(path, at, colour + read_part(path, at, end - at));
  for (const auto [start, size] : holders)
    write_part(path, start, big_endian(size + colour.size(), 4));
}

}  // namespace keel::vision
