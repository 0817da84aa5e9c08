#include "vision/drawing/letters.h"

#include <algorithm>
#include <cstdint>

#include "vision/text.h"

namespace keel::vision {
namespace {

// Unicode has a letter's isolated, final, initial and medial forms in that order.
struct Joining {
  char32_t letter;
  char32_t isolated;
  bool joins_next;
};

// The letters of Arabic, Persian and Urdu that join the one before them.
constexpr Joining kJoinings[] = {
    {0x622, 0xfe81, false}, {0x623, 0xfe83, false}, {0x624, 0xfe85, false}, {0x625, 0xfe87, false},
    {0x626, 0xfe89, true},  {0x627, 0xfe8d, false}, {0x628, 0xfe8f, true},  {0x629, 0xfe93, false},
    {0x62a, 0xfe95, true},  {0x62b, 0xfe99, true},  {0x62c, 0xfe9d, true},  {0x62d, 0xfea1, true},
    {0x62e, 0xfea5, true},  {0x62f, 0xfea9, false}, {0x630, 0xfeab, false}, {0x631, 0xfead, false},
    {0x632, 0xfeaf, false}, {0x633, 0xfeb1, true},  {0x634, 0xfeb5, true},  {0x635, 0xfeb9, true},
    {0x636, 0xfebd, true},  {0x637, 0xfec1, true},  {0x638, 0xfec5, true},  {0x639, 0xfec9, true},
    {0x63a, 0xfecd, true},  {0x641, 0xfed1, true},  {0x642, 0xfed5, true},  {0x643, 0xfed9, true},
    {0x644, 0xfedd, true},  {0x645, 0xfee1, true},  {0x646, 0xfee5, true},  {0x647, 0xfee9, true},
    {0x648, 0xfeed, false}, {0x649, 0xfeef, false}, {0x64a, 0xfef1, true},  {0x679, 0xfb66, true},
    {0x67e, 0xfb56, true},  {0x686, 0xfb7a, true},  {0x688, 0xfb88, false}, {0x691, 0xfb8c, false},
    {0x698, 0xfb8a, false}, {0x6a9, 0xfb8e, true},  {0x6af, 0xfb92, true},  {0x6ba, 0xfb9e, false},
    {0x6be, 0xfbaa, true},  {0x6c1, 0xfba6, true},  {0x6cc, 0xfbfc, true},  {0x6d2, 0xfbae, false}};

const Joining* joining_of(char32_t letter) {
  const Joining* found = std::ranges::find(kJoinings, letter, &Joining::letter);
  return found == std::end(kJoinings) ? nullptr : found;
}

std::u32string decoded(std::string_view text) {
  std::u32string letters;
  while (!text.empty()) letters += pop_character(text).code;
  return letters;
}

std::u32string with_joined_forms(std::u32string letters) {
  constexpr char32_t kLam = 0x644;
  constexpr std::u32string_view kAlefs = U"\u0622\u0623\u0625\u0627";
  constexpr char32_t kFirstLamAlef = 0xfef5;
  // Vowel signs are optional, and would part the letters around them.
  std::erase_if(letters, [](char32_t letter) { return letter >= 0x64b && letter <= 0x652; });
  std::u32string forms;
  bool is_joined = false;
  for (size_t i = 0; i < letters.size(); ++i) {
    const Joining* own = joining_of(letters[i]);
    const char32_t next = letters[i + 1];  // A string ends with a zero.
    const char32_t final = is_joined ? 1 : 0;
    if (letters[i] == kLam && kAlefs.find(next) != kAlefs.npos) {
      forms += static_cast<char32_t>(kFirstLamAlef + 2 * kAlefs.find(next) + final);
      is_joined = false;
      ++i;
    } else {
      is_joined = own && own->joins_next && joining_of(next);
      forms += own ? own->isolated + final + (is_joined ? 2 : 0) : letters[i];
    }
  }
  return forms;
}

bool is_digit(char32_t letter) {
  return (letter >= '0' && letter <= '9') || (letter >= 0x660 && letter <= 0x669) ||
         (letter >= 0x6f0 && letter <= 0x6f9);
}

bool runs_leftwards(char32_t letter) {
  return !is_digit(letter) &&
         ((letter >= 0x590 && letter <= 0x8ff) || (letter >= 0xfb1d && letter <= 0xfefc));
}

// Any other character takes the direction of the phrase that it is in.
bool runs_rightwards(char32_t letter) {
  return letter >= 'A' && letter != '_' && !is_digit(letter) && !runs_leftwards(letter);
}

}  // namespace

std::u32string letters_from_left(std::string_view text) {
  std::u32string letters = with_joined_forms(decoded(text));
  for (auto begin = letters.begin(); begin != letters.end();) {
    begin = std::find_if(begin, letters.end(), runs_leftwards);
    auto end = std::find_if(begin, letters.end(), runs_rightwards);
    while (end != begin && !runs_leftwards(end[-1])) --end;
    std::reverse(begin, end);
    while (begin != end) {
      const auto number = std::find_if(begin, end, is_digit);
      begin = std::find_if_not(number, end, is_digit);
      std::reverse(number, begin);
    }
  }
  return letters;
}

}  // namespace keel::vision
