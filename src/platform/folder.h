// What is where in the file system.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace keel::core::os {

struct FileStatus {
  enum class Kind : uint8_t { File, Folder, Other };  // The last is a device or a pipe.

  Kind kind = Kind::File;
  int64_t bytes = 0;
  int64_t changed = 0;                     // In nanoseconds since 1970.
  std::pair<uint64_t, uint64_t> identity;  // The same by any name or link.
};

// These follow links, and give nothing or false if nothing is there.
std::optional<FileStatus> status_of(const std::string& path);
bool is_folder(const std::string& path);
bool is_file(const std::string& path);

struct FolderEntry {
  std::string name;
  std::optional<FileStatus> status;  // A broken link has none.

  bool is_folder() const { return status && status->kind == FileStatus::Kind::Folder; }
  bool is_file() const { return status && status->kind == FileStatus::Kind::File; }
};

// Sorted by name. Failures are `io`.
std::vector<FolderEntry> list_folder(const std::string& path);
// The same, but empty on failure.
std::vector<FolderEntry> list_folder_if_there(const std::string& path);

// With those above it that are missing. Failures are `io`.
enum class Privacy : bool { Usual, OwnerOnly };
void create_folders(const std::string& path, Privacy privacy = Privacy::Usual);
// Says whether it could.
bool remove_file(const std::string& path);
// With its closing slash.
std::string temporary_folder();

}  // namespace keel::core::os
