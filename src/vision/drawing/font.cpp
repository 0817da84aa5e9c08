#include "vision/drawing/font.h"

#include <algorithm>
#include <cmath>

#include "vision/bytes.h"
#include "vision/drawing/letters.h"
#include "vision/files.h"
#include "vision/text.h"

#define STBTT_STATIC
#define STB_TRUETYPE_IMPLEMENTATION
#include <stb_truetype.h>

namespace keel::vision {
namespace {

// The library trusts a font's offsets, so a file that is cut short or damaged must not reach it.
// Of a collection, this checks the first font, which is the one that is used.
bool has_whole_tables(std::string_view file) {
  constexpr size_t kHeaderBytes = 12;
  constexpr size_t kRecordBytes = 16;
  const size_t start = file.starts_with("ttcf") ? number_at(file, kHeaderBytes, 4) : 0;
  const size_t tables = number_at(file, start + 4, 2);
  if (tables == 0 || start + kHeaderBytes + tables * kRecordBytes > file.size()) return false;
  for (size_t i = 0; i < tables; ++i) {
    const std::string_view record = file.substr(start + kHeaderBytes + i * kRecordBytes);
    const size_t offset = number_at(record, 8, 4);
    const size_t length = number_at(record, 12, 4);
    if (offset + length > file.size()) return false;
    uint32_t sum = 0;
    for (size_t at = 0; at < length; ++at)
      sum += uint32_t{static_cast<uint8_t>(file[offset + at])} << (3 - at % 4) * 8;
    // That table holds the whole file's sum, and so does not have its own.
    if (sum != number_at(record, 4, 4) && !record.starts_with("head")) return false;
  }
  return true;
}

}  // namespace

struct Font::Face {
  bool open(const unsigned char* bytes) {
    const int offset = stbtt_GetFontOffsetForIndex(bytes, 0);
    return offset >= 0 && stbtt_InitFont(&info, bytes, offset) != 0;
  }
  int glyph_of(char32_t letter) const {
    return stbtt_FindGlyphIndex(&info, static_cast<int>(letter));
  }

  std::string file;
  stbtt_fontinfo info{};
};

Font::Font(const std::string& path) {
  constexpr size_t kMostBytes = 1 << 28;
  if (!path.empty()) {
    const auto own = std::make_shared<Face>();
    own->file = read_file(path, kMostBytes);
    if (!has_whole_tables(own->file) ||
        !own->open(reinterpret_cast<const unsigned char*>(own->file.data())))
      fail(KEEL_INVALID_INPUT, "\"{}\" is not a whole TrueType or OpenType font with outlines",
           path);
    faces_.push_back(own);
  }
  const auto usual = std::make_shared<Face>();
  usual->open(built_in_font().data());
  faces_.push_back(usual);
}

const Font::Face* Font::face_for(char32_t letter) const {
  for (const std::shared_ptr<const Face>& face : faces_)
    if (face->glyph_of(letter) != 0) return face.get();
  return nullptr;
}

bool Font::has(std::string_view text) const {
  return std::ranges::all_of(letters_from_left(text),
                             [&](char32_t letter) { return face_for(letter) != nullptr; });
}

Stencil Font::line(std::string_view text, float em) const {
  constexpr float kLineHeight = 1.35F;
  struct Placed {
    const stbtt_fontinfo* font;
    int glyph;
    float scale;
    float x;
  };
  std::vector<Placed> glyphs;
  float pen = 1;
  for (const char32_t letter : letters_from_left(text)) {
    const Face* face = face_for(letter);
    if (!face) continue;
    const stbtt_fontinfo* font = &face->info;
    const int glyph = face->glyph_of(letter);
    const float scale = stbtt_ScaleForMappingEmToPixels(font, em);
    if (!glyphs.empty() && glyphs.back().font == font)
      pen +=
          scale * static_cast<float>(stbtt_GetGlyphKernAdvance(font, glyphs.back().glyph, glyph));
    glyphs.push_back({font, glyph, scale, pen});
    int advance = 0;
    stbtt_GetGlyphHMetrics(font, glyph, &advance, nullptr);
    pen += scale * static_cast<float>(advance);
  }

  const Size size{std::max<int64_t>(std::lround(pen) + 1, 1), std::lround(kLineHeight * em)};
  Stencil stencil{size, std::vector<uint8_t>(size.width * size.height)};
  for (const auto& [font, glyph, scale, x] : glyphs) {
    int width = 0;
    int height = 0;
    int left = 0;
    int top = 0;
    const auto release = [](unsigned char* bitmap) { stbtt_FreeBitmap(bitmap, nullptr); };
    const std::unique_ptr<unsigned char, decltype(release)> bitmap(stbtt_GetGlyphBitmapSubpixel(
        font, scale, scale, x - std::floor(x), 0, glyph, &width, &height, &left, &top));
    left += static_cast<int>(std::floor(x));
    top += static_cast<int>(std::lround(em));
    for (int row = std::max(-top, 0); bitmap && row < height && top + row < size.height; ++row)
      for (int column = std::max(-left, 0); column < width && left + column < size.width;
           ++column) {
        uint8_t& covered = stencil.coverage[(top + row) * size.width + left + column];
        covered = std::max(covered, bitmap.get()[row * width + column]);
      }
  }
  return stencil;
}

}  // namespace keel::vision
