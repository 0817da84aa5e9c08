#include "platform/path.h"

#include <algorithm>

namespace keel::core::os {
namespace {

constexpr std::string_view kSlashes = kIsWindows ? "/\\" : "/";

bool is_slash(char letter) { return kSlashes.find(letter) != std::string_view::npos; }

// As in "C:".
size_t drive_length(std::string_view path) {
  return kIsWindows && path.size() >= 2 && path[1] == ':' ? 2 : 0;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

}  // namespace

std::string folder_of(std::string_view path) {
  return std::string(path.substr(0, std::max(path.find_last_of(kSlashes) + 1, drive_length(path))));
}

std::string file_name_of(std::string_view path) {
  return std::string(path.substr(folder_of(path).size()));
}

std::string suffix_of(std::string_view path) {
  const std::string name = file_name_of(path);
  const size_t dot = name.rfind('.');
  return dot == 0 || dot == std::string::npos || name == ".." ? "" : name.substr(dot);
}

std::string joined_path(std::string_view folder, std::string_view name) {
  if (is_absolute(name)) return std::string(name);
  return std::string(folder).append(file_name_of(folder).empty() ? "" : "/").append(name);
}

bool is_absolute(std::string_view path) {
  path.remove_prefix(drive_length(path));
  return !path.empty() && is_slash(path.front());
}

bool may_leave_its_folder(std::string_view path) {
  return is_absolute(path) || drive_length(path) > 0 ||
         std::ranges::count(split(path, kSlashes), "..") > 0;
}

std::vector<std::string> folders_in_list(std::string_view list) {
  return split(list, {&kListSeparator, 1});
}

}  // namespace keel::core::os
