// Messages and errors.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

#include "keel/keel.hpp"

namespace keel::vision {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

// An object, so that a call with a std::string does not find std::format as well.
// NOLINTNEXTLINE(readability-identifier-naming)
inline constexpr auto format = [](fmt::string_view pattern, const auto&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
};

template <typename... Args>
[[noreturn]] void fail(keel_code code, fmt::string_view pattern, const Args&... arguments) {
  throw Error(code, vision::format(pattern, arguments...));
}

std::string lower_case(std::string text);
std::string_view trimmed(std::string_view text);
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string joined(const std::vector<std::string>& parts, std::string_view separator);
bool is_among(std::string_view word, std::initializer_list<std::string_view> words);
// Whether any of `parts` is in the text, in either case.
bool mentions(const std::string& text, std::initializer_list<std::string_view> parts);

struct Character {
  std::string_view bytes;  // Those of U+FFFD for a byte that starts no valid sequence.
  char32_t code;
};
inline bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }
// From the start of UTF-8 text, which is not empty.
Character pop_character(std::string_view& text);
// Throws `invalid_input` if the text of that file is in another encoding.
void require_utf8(const std::string& text, const std::string& path);
// Of a text file in UTF-8, each trimmed, and without the empty ones at its end.
std::vector<std::string> lines_of(std::string text, const std::string& path);
// In lower case, with its dot.
std::string extension_of(const std::string& path);

}  // namespace keel::vision
