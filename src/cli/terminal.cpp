#include "cli/terminal.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <system_error>

#include "platform/console.h"
#include "vision/text.h"
#include "vision/video/source.h"

namespace keel::cli {
namespace {

// C0 and C1 controls, and the characters that break or reorder a line.
bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

size_t width_of(const std::string& cell) {
  return cell.size() - std::ranges::count_if(cell, vision::continues_character);
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  std::string result;
  while (!text.empty()) result += vision::pop_character(text).bytes;
  return result;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [bytes, code] = vision::pop_character(text);
    if (is_control(code)) {
      char escape[16];
      std::snprintf(escape, sizeof escape, "\\u%04x", static_cast<unsigned>(code));
      result += escape;
    } else {
      result += bytes;
    }
  }
  return result;
}

std::string short_size(int64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " bytes";
  auto amount = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1024; amount /= 1024) ++prefix;
  char text[16];
  std::snprintf(text, sizeof text, "%.1f %ciB", amount, *prefix);
  return text;
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) {
    if (!text.empty()) text += ", ";
    text += extent < 0 ? "?" : std::to_string(extent);
  }
  return "[" + text + "]";
}

void show_status(std::string_view text) {
  static const bool kIsTerminal = core::os::is_terminal(stderr);
  static bool is_shown = false;
  static std::mutex mutex;  // A warning may come from any thread.
  const std::scoped_lock lock(mutex);
  // A line that wrapped could not be taken back, so wrapping is off while it is written.
  if (kIsTerminal && (is_shown || !text.empty()))
    core::os::write_text(stderr, "\r\x1b[K\x1b[?7l" + printable(text) + "\x1b[?7h");
  is_shown = !text.empty();
}

void print(std::string_view text) {
  static const bool kSharesTerminal = core::os::is_terminal(stdout);
  if (kSharesTerminal) show_status("");
  if (!core::os::write_text(stdout, text))
    throw Error(KEEL_IO,
                "cannot write to standard output: " + std::generic_category().message(errno));
}

std::string table_text(Table table) {
  std::vector<size_t> widths;
  for (auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::string& cell : row) cell = printable(cell);
    // A row's last cell is not padded, so it may be long without widening its column.
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size()) text.append(widths[i] - width_of(row[i]) + 2, ' ');
    }
    text += '\n';
  }
  return text;
}

void print_table(Table table) { print(table_text(std::move(table))); }

void print_warning(std::string_view message) {
  show_status("");
  core::os::write_text(stderr, "warning: " + printable(message) + "\n");
}

void print_error(std::string_view code, std::string_view message) {
  show_status("");
  const std::string line =
      "error[" + std::string(code) + "]: " + printable(vision::without_secrets(message)) + "\n";
  core::os::write_text(stderr, line);
}

}  // namespace keel::cli
