#define FMT_HEADER_ONLY
#include "vision/text.h"
#include "platform/path.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

namespace keel::vision {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string lower_case(std::string text) {
  for (char& letter : text)
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  return text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    parts.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool mentions(const std::string& text, std::initializer_list<std::string_view> parts) {
  const std::string lower = lower_case(text);
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return lower.find(part) != std::string::npos; });
}

Character pop_character(std::string_view& text) {
  constexpr std::string_view kReplacement = "\xef\xbf\xbd";
  const auto lead = static_cast<unsigned char>(text.front());
  const size_t ones = std::countl_one(lead);
  const std::string_view bytes = text.substr(0, std::max<size_t>(ones, 1));
  char32_t code = lead & (0x7fU >> ones);
  for (const char byte : bytes.substr(1)) code = code << 6 | (byte & 0x3f);

  constexpr char32_t kShortest[] = {0x80, 0x800, 0x10000};
  const bool valid = ones == 0 || (ones >= 2 && ones <= 4 && bytes.size() == ones &&
                                   std::ranges::all_of(bytes.substr(1), continues_character) &&
                                   code >= kShortest[ones - 2] && code <= 0x10ffff &&
                                   (code < 0xd800 || code > 0xdfff));
  text.remove_prefix(valid ? bytes.size() : 1);
  return valid ? Character{bytes, code} : Character{kReplacement, 0xfffd};
}

void require_utf8(const std::string& text, const std::string& path) {
  // UTF-16 without its mark is valid UTF-8, but for its zeros.
  try {
    if (text.find('\0') == std::string::npos && !nlohmann::json(text).dump().empty()) return;
  } catch (const nlohmann::json::type_error&) {  // NOLINT(bugprone-empty-catch): said below.
  }
  fail(KEEL_INVALID_INPUT, "\"{}\" is not UTF-8 text; save it with that encoding", path);
}

std::vector<std::string> lines_of(std::string text, const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  require_utf8(text, path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  std::vector<std::string> lines = split(text, text.find('\n') == text.npos ? "\r" : "\n");
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

std::string extension_of(const std::string& path) { return lower_case(core::os::suffix_of(path)); }

}  // namespace keel::vision
