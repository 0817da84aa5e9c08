// Sections are those of ITU-T T.81.
#include "import/jpeg_scan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace keel::core {
namespace {

constexpr int kBlockCoefficients = 64;
constexpr int kLongestCode = 16;

enum Marker : uint8_t {
  kBaselineFrame = 0xc0,
  kExtendedFrame = 0xc1,
  kHuffmanTables = 0xc4,
  kFirstRestart = 0xd0,
  kEndOfImage = 0xd9,
  kStartOfScan = 0xda,
  kQuantisationTables = 0xdb,
  kRestartInterval = 0xdd,
  kFirstApplication = 0xe0,
  kAdobe = 0xee,
  kLastApplication = 0xef,
  kComment = 0xfe,
};

// 0 past the end.
int byte_at(std::string_view bytes, size_t at) {
  return at < bytes.size() ? static_cast<uint8_t>(bytes[at]) : 0;
}
int word_at(std::string_view bytes, size_t at) {
  return byte_at(bytes, at) << 8 | byte_at(bytes, at + 1);
}

// The effect of one or more codes, with the bits of their coefficients.
struct Skip {
  uint8_t bits = 0;
  uint8_t coefficients = kBlockCoefficients + 1;  // Too many for any block, if there is no code.
  bool ends_block = false;
  uint8_t code_bits = 0;  // Of the first code alone.
};

// Tells how far codes reach, and never what their coefficients are.
class HuffmanTable {
 public:
  // From the counts of codes of each length, and their symbols: Annex C.
  HuffmanTable(std::string_view counts, std::string_view symbols, bool is_ac) {
    uint32_t code = 0;
    for (int length = 1; length <= kLongestCode; ++length) {
      for (int i = 0; i < byte_at(counts, length - 1); ++i) {
        code += 1U << (kLongestCode - length);
        codes_.push_back({code, skip_of(length, byte_at(symbols, codes_.size()), is_ac)});
      }
    }
    // A DC symbol is a number of bits, for which it has four.
    const auto is_size = [](char symbol) { return (symbol & 0xf0) == 0; };
    is_valid = code < 1U << kLongestCode &&
               (is_ac || std::ranges::all_of(symbols.substr(0, codes_.size()), is_size));
    uint32_t start = 0;
    for (const auto& [end, skip] : codes_)
      for (; start < short_codes_.size() && start << (kLongestCode - kLookahead) < end; ++start)
        if (skip.code_bits <= kLookahead) short_codes_[start] = skip;
    runs_ = short_codes_;
    if (is_ac) lengthen_runs();
  }

  // `window` has the next bits, from its top.
  Skip one(uint64_t window) const {
    if (const Skip skip = short_codes_[window >> (64 - kLookahead)]; skip.bits > 0) return skip;
    const auto found =
        std::ranges::upper_bound(codes_, window >> (64 - kLongestCode), {}, &Code::end);
    return found != codes_.end() ? found->skip : Skip();
  }
  Skip several(uint64_t window) const { return runs_[window >> (64 - kLookahead)]; }

  bool is_valid = false;

 private:
  static constexpr int kLookahead = 11;
  struct Code {
    uint32_t end;  // The first 16 bits that are past it.
    Skip skip;
  };

  // F.1.2
  static Skip skip_of(int length, int symbol, bool is_ac) {
    const int zeros = symbol >> 4;
    const int size = symbol & 15;
    const bool is_valid = is_ac ? size <= 10 && (size > 0 || zeros % 15 == 0) : symbol <= 11;
    if (!is_valid) return {};
    const bool ends_block = is_ac && symbol == 0;
    return {static_cast<uint8_t>(length + size), static_cast<uint8_t>(ends_block ? 0 : zeros + 1),
            ends_block, static_cast<uint8_t>(length)};
  }

  void lengthen_runs() {
    for (uint32_t start = 0; start < runs_.size(); ++start)
      for (Skip& run = runs_[start]; run.bits > 0 && run.bits < kLookahead && !run.ends_block;) {
        const Skip next = short_codes_[(start << run.bits) % runs_.size()];
        if (next.bits == 0 || run.bits + next.code_bits > kLookahead) break;
        run.bits += next.bits;
        run.coefficients += next.coefficients;
        run.ends_block = next.ends_block;
      }
  }

  std::vector<Code> codes_;
  std::array<Skip, 1 << kLookahead> short_codes_;
  std::array<Skip, 1 << kLookahead> runs_;  // As many codes as the lookahead shows.
};

// Reads ahead of its position, and so the bytes must be followed by kPadding more.
class BitReader {
 public:
  // A block has at most 64 codes of 27 bits.
  static constexpr size_t kPadding = 256;

  explicit BitReader(const char* bytes) : first_(bytes), next_(bytes) {}

  // At least 56 bits.
  uint64_t refilled() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
    window_ |= __builtin_bswap64(word) >> held_;
    next_ += (63 - held_) / 8;
    held_ |= 56;
    return window_;
  }
  uint64_t window() const { return window_; }
  void skip(unsigned bits) {
    window_ <<= bits;
    held_ -= bits;
  }
  size_t bytes_read() const { return next_ - first_ - held_ / 8; }

 private:
  const char* first_;
  const char* next_;
  uint64_t window_ = 0;
  unsigned held_ = 0;
};

struct BlockTables {
  const HuffmanTable* dc;
  const HuffmanTable* ac;
};

bool skip_block(BitReader& reader, const BlockTables& tables) {
  Skip skip = tables.dc->one(reader.refilled());
  int count = skip.coefficients;
  reader.skip(skip.bits);
  // A refill may follow the lookup, and so overlap it, as no skip takes half of the window.
  while (count < kBlockCoefficients && !skip.ends_block) {
    skip = tables.ac->several(reader.window());
    const uint64_t window = reader.refilled();
    // A block's last coefficient ends it with no code for that, and a run cannot know.
    if (count + skip.coefficients >= kBlockCoefficients) skip = tables.ac->one(window);
    count += skip.coefficients;
    reader.skip(skip.bits);
  }
  return count <= kBlockCoefficients;
}

// Takes the bytes up to the next marker, without the zero that follows each 0xff.
void take_interval(std::string_view& rest, std::string& interval) {
  interval.clear();
  for (size_t at = 0; (at = rest.find('\xff')) != rest.npos && at + 1 < rest.size();) {
    const bool is_marker = rest[at + 1] != 0;
    interval.append(rest.substr(0, is_marker ? at : at + 1));
    rest.remove_prefix(is_marker ? at : at + 2);
    if (is_marker) return;
  }
  rest = {};
}

class JpegReader {
 public:
  std::optional<Extents> read(std::string_view file) {
    if (!file.starts_with("\xff\xd8")) return std::nullopt;
    for (file.remove_prefix(2); file.starts_with('\xff');) {
      const int marker = byte_at(file, 1);
      const size_t length = word_at(file, 2);
      if (length < 2 || length + 2 > file.size()) break;
      const std::string_view segment = file.substr(4, length - 2);
      file.remove_prefix(length + 2);
      if (marker == kStartOfScan && read_scan_header(segment) && read_scan(file))
        return Extents{height(), width(), 3};
      if (!read_segment(marker, segment)) break;
    }
    return std::nullopt;
  }

 private:
  int64_t height() const { return word_at(frame_, 1); }
  int64_t width() const { return word_at(frame_, 3); }
  size_t components() const { return byte_at(frame_, 5); }
  // Its identifier, its sampling factors and its quantisation table.
  std::string_view component(size_t which) const { return frame_.substr(6 + 3 * which, 3); }

  bool read_segment(int marker, std::string_view segment) {
    switch (marker) {
      case kBaselineFrame:
      case kExtendedFrame: return std::exchange(frame_, segment).empty() && has_plain_frame();
      case kHuffmanTables: return read_huffman_tables(segment);
      case kQuantisationTables:
        for (; segment.size() > kBlockCoefficients && byte_at(segment, 0) < 4;
             segment.remove_prefix(1 + kBlockCoefficients))
          quantisation_tables_.push_back(segment.front());
        return segment.empty();
      case kRestartInterval: restart_interval_ = word_at(segment, 0); return segment.size() == 2;
      // It says whether the colours are YCbCr.
      case kAdobe: return !segment.starts_with("Adobe") || byte_at(segment, 11) == 1;
      default:
        return marker == kComment || (marker >= kFirstApplication && marker <= kLastApplication);
    }
  }

  bool has_plain_frame() const {
    if (byte_at(frame_, 0) != 8 || height() == 0 || width() == 0 ||
        (components() != 1 && components() != 3) || frame_.size() != 6 + 3 * components())
      return false;
    for (size_t i = 0; i < components(); ++i) {
      const int sampling = byte_at(component(i), 1);
      const bool is_subsampled =
          i == 0 && components() == 3 && (sampling == 0x21 || sampling == 0x22);
      // Other identifiers may mean RGB.
      if (byte_at(component(i), 0) != static_cast<int>(i) + 1 ||
          (sampling != 0x11 && !is_subsampled))
        return false;
    }
    return true;
  }

  bool read_huffman_tables(std::string_view segment) {
    while (segment.size() > kLongestCode) {
      const int kind = byte_at(segment, 0);
      const std::string_view counts = segment.substr(1, kLongestCode);
      segment.remove_prefix(1 + kLongestCode);
      size_t symbols = 0;
      for (size_t i = 0; i < counts.size(); ++i) symbols += byte_at(counts, i);
      // A baseline decoder has two tables of each class. One that is defined twice is not plain.
      if ((kind & ~0x11) != 0 || symbols > std::min<size_t>(segment.size(), 256)) return false;
      std::unique_ptr<HuffmanTable>& table = tables_[kind >> 4][kind & 1];
      if (table) return false;
      table = std::make_unique<HuffmanTable>(counts, segment, kind >> 4 != 0);
      if (!table->is_valid) return false;
      segment.remove_prefix(symbols);
    }
    return segment.empty();
  }

  bool read_scan_header(std::string_view segment) {
    using namespace std::string_view_literals;
    if (frame_.empty() || segment.size() != 4 + 2 * components() ||
        byte_at(segment, 0) != static_cast<int>(components()) || !segment.ends_with("\0\x3f\0"sv))
      return false;
    for (size_t i = 0; i < components(); ++i) {
      const int selectors = byte_at(segment, 2 + 2 * i);
      const BlockTables tables{tables_[0][selectors >> 4 & 1].get(),
                               tables_[1][selectors & 1].get()};
      if (segment[1 + 2 * i] != component(i)[0] || (selectors & ~0x11) != 0 || !tables.dc ||
          !tables.ac || quantisation_tables_.find(component(i)[2]) == std::string::npos)
        return false;
      const int sampling = byte_at(component(i), 1);
      unit_.insert(unit_.end(), (sampling >> 4) * (sampling & 15), tables);
    }
    return true;
  }

  bool read_scan(std::string_view rest) const {
    const int sampling = byte_at(component(0), 1);
    int64_t units =
        ((width() - 1) / (8 * (sampling >> 4)) + 1) * ((height() - 1) / (8 * (sampling & 15)) + 1);
    std::string interval;
    interval.reserve(rest.size() + BitReader::kPadding);
    for (int restart = 0; units > 0; ++restart, rest.remove_prefix(2)) {
      const int64_t count = restart_interval_ > 0 ? std::min(restart_interval_, units) : units;
      units -= count;
      take_interval(rest, interval);
      if (byte_at(rest, 1) != (units > 0 ? kFirstRestart + restart % 8 : kEndOfImage)) return false;
      const size_t size = interval.size();
      interval.append(BitReader::kPadding, '\0');
      BitReader reader(interval.data());
      for (int64_t i = 0; i < count; ++i)
        for (const BlockTables& tables : unit_)
          if (!skip_block(reader, tables) || reader.bytes_read() > size) return false;
      if (reader.bytes_read() != size) return false;
    }
    return true;
  }

  std::string_view frame_;                      // Its header.
  std::string quantisation_tables_;             // The numbers of those that are defined.
  std::unique_ptr<HuffmanTable> tables_[2][2];  // DC and AC, each by number.
  int64_t restart_interval_ = 0;
  std::vector<BlockTables> unit_;  // For each block of a minimum coded unit.
};

}  // namespace

std::optional<Extents> shape_of_intact_jpeg(std::string_view file) {
  return JpegReader().read(file);
}

}  // namespace keel::core
