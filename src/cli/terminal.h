// Writing to the terminal. Names come from model files, so no text is trusted.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "keel/keel.hpp"

namespace keel::cli {

using Table = std::vector<std::vector<std::string>>;

// `text` with each byte that is not part of valid UTF-8 replaced by U+FFFD.
std::string valid_utf8(std::string_view text);
// One line of valid UTF-8, with control characters written as escapes.
std::string printable(std::string_view text);
// "1.5 GiB"
std::string short_size(int64_t bytes);
// "[1, 3, 224, 224]", with "?" for a dynamic dimension.
std::string shape_text(const Shape& shape);
// Untrusted cells in aligned columns.
std::string table_text(Table table);

// Writes trusted text to standard output at once; throws if that fails.
void print(std::string_view text);
void print_table(Table table);
// Replaces the line of status on standard error, if that is a terminal. Other output clears it.
void show_status(std::string_view text);
void print_warning(std::string_view message);
void print_error(std::string_view code, std::string_view message);

}  // namespace keel::cli
