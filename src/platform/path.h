// Paths as text, in UTF-8. Nothing here asks the file system. Windows takes either slash.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keel::core::os {

#ifdef _WIN32
constexpr bool kIsWindows = true;
using PathLetter = wchar_t;
#else
constexpr bool kIsWindows = false;
using PathLetter = char;
#endif

constexpr char kListSeparator = kIsWindows ? ';' : ':';
constexpr const char* kProgramSuffix = kIsWindows ? ".exe" : "";

// From a path as the system's own functions take it.
std::string from_system_path(const PathLetter* path);

// Equal for paths that differ only in what the system ignores: on Windows, the case of letters.
std::string comparable_path(const std::string& path);

// Up to and with the last slash. Empty if there is none.
std::string folder_of(std::string_view path);
// What follows that.
std::string file_name_of(std::string_view path);
// With its dot. Empty if the name has none but at its start.
std::string suffix_of(std::string_view path);
// `name` itself if that is absolute, or if `folder` is empty.
std::string joined_path(std::string_view folder, std::string_view name);
bool is_absolute(std::string_view path);
// Whether it starts from a root or a drive, or has a "..".
bool may_leave_its_folder(std::string_view path);
// Of a list such as PATH. Empty entries, which would mean the current folder, are left out.
std::vector<std::string> folders_in_list(std::string_view list);

}  // namespace keel::core::os
