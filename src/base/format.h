// Text formatting. fmt's heavy half is compiled once, in format.cpp.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace keel::core {

std::string format_packed(std::string_view pattern, fmt::format_args args);

// Takes what fmt does, vectors, and any type with a `to_string` beside it. It is an object, so that
// an argument from namespace std does not bring std::format into the call.
inline constexpr struct Formatter {
  template <typename... Args>
  std::string operator()(std::string_view pattern, const Args&... args) const;
} format;  // NOLINT(readability-identifier-naming)

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view lead;
  for (const auto& item : items) {
    text += core::format("{}{}", lead, item);
    lead = separator;
  }
  return text;
}

namespace detail {

// Hides all but the argument's own to_string: a number would otherwise convert to a Dim.
void to_string() = delete;

template <typename T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); })
    return to_string(value);
  else
    return value;
}

template <typename T>
std::string printable(const std::vector<T>& items) {
  return "[" + join(items) + "]";
}

template <typename... Args>
std::string format_printable(std::string_view pattern, const Args&... args) {
  return format_packed(pattern, fmt::make_format_args(args...));
}

}  // namespace detail

template <typename... Args>
std::string Formatter::operator()(std::string_view pattern, const Args&... args) const {
  return detail::format_printable(pattern, detail::printable(args)...);
}

}  // namespace keel::core
