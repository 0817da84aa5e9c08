#include "platform/folder.h"

#include <algorithm>

#include "base/error.h"
#include "platform/native.h"
#include "platform/path.h"

namespace keel::core::os {

bool is_folder(const std::string& path) {
  const std::optional<FileStatus> status = status_of(path);
  return status && status->kind == FileStatus::Kind::Folder;
}

bool is_file(const std::string& path) {
  const std::optional<FileStatus> status = status_of(path);
  return status && status->kind == FileStatus::Kind::File;
}

std::vector<FolderEntry> list_folder(const std::string& path) {
  std::vector<FolderEntry> entries;
  for (const std::string& name : names_in(path))
    if (name != "." && name != "..") entries.push_back({name, status_of(joined_path(path, name))});
  std::ranges::sort(entries, {}, &FolderEntry::name);
  return entries;
}

std::vector<FolderEntry> list_folder_if_there(const std::string& path) {
  try {
    return list_folder(path);
  } catch (const Error&) {
    return {};
  }
}

// Another process may be making the same ones.
void create_folders(const std::string& path, Privacy privacy) {
  std::vector<std::string> missing;
  for (std::string folder = path; !folder.empty() && !status_of(folder);) {
    // Making "new" would turn "new/../file" into the name of a file that the caller found absent.
    if (file_name_of(folder) == "..")
      fail(Code::Io,
           "cannot create the folder \"{}\": it has \"..\" after a folder that is missing", path);
    if (!file_name_of(folder).empty()) missing.push_back(folder);
    folder = folder_of(folder);
    if (folder.empty() || (kIsWindows && folder.ends_with(':'))) break;
    folder.pop_back();
  }
  for (; !missing.empty(); missing.pop_back())
    if (!create_one_folder(missing.back(), privacy) && !is_folder(missing.back()) &&
        !create_one_folder(missing.back(), privacy))  // Again, for the reason.
      last_failure("create the folder", path);
  if (!path.empty() && !is_folder(path))
    fail(Code::Io, "cannot create the folder \"{}\": a file has its name", path);
}

}  // namespace keel::core::os
