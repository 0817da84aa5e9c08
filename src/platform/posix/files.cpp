// What platform/os.h, folder.h, file_metadata.h and native.h say of files and folders.
#include <dirent.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <climits>
#include <cstdlib>
#include <memory>

#include "platform/file_metadata.h"
#include "platform/native.h"
#include "platform/os.h"
#include "platform/path.h"
#include "platform/posix/descriptor.h"

namespace keel::core::os {

void last_failure(const char* action, const std::string& path) { io_failure(action, path); }

std::string from_system_path(const PathLetter* path) { return path; }

std::string comparable_path(const std::string& path) { return path; }

std::optional<FileStatus> status_of(const std::string& path) {
  constexpr uint64_t kNanosecondsASecond = 1'000'000'000;
  using enum FileStatus::Kind;
  struct stat found{};
  if (stat(path.c_str(), &found) != 0) return std::nullopt;
  return FileStatus{
      S_ISREG(found.st_mode)   ? File
      : S_ISDIR(found.st_mode) ? Folder
                               : Other,
      found.st_size,
      static_cast<int64_t>(found.st_mtim.tv_sec * kNanosecondsASecond + found.st_mtim.tv_nsec),
      {found.st_dev, found.st_ino}};
}

std::optional<std::string> real_path(const std::string& path) {
  std::string real(PATH_MAX, '\0');
  if (!realpath(path.c_str(), real.data())) return std::nullopt;
  return real.c_str();
}

std::vector<std::string> names_in(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) io_failure("list", folder);
  std::vector<std::string> names;
  while (const dirent* entry = readdir(listing.get())) names.emplace_back(entry->d_name);
  return names;
}

bool create_one_folder(const std::string& path, Privacy privacy) {
  return mkdir(path.c_str(), privacy == Privacy::OwnerOnly ? 0700 : 0777) == 0;
}

bool remove_file(const std::string& path) { return unlink(path.c_str()) == 0; }

std::string temporary_folder() {
  const std::string given = environment("TMPDIR").value_or("");
  return joined_path(given.empty() ? "/tmp" : given, "");
}

void set_attribute(const std::string& path, const char* name, std::string_view value) {
  setxattr(path.c_str(), name, value.data(), value.size(), 0);
}

std::string attribute(const std::string& path, const char* name) {
  std::string value(kLongestAttribute, '\0');
  value.resize(std::max<ssize_t>(getxattr(path.c_str(), name, value.data(), value.size()), 0));
  return value;
}

File open_stream(const std::string& path, Access access) {
  const bool writes = access == Access::Write;
  const int descriptor = open(path.c_str(), (writes ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
  File file(descriptor < 0 ? nullptr : fdopen(descriptor, writes ? "wb" : "rb"));
  if (!file && descriptor >= 0) close(descriptor);
  return file;
}

bool seek(std::FILE* file, int64_t offset) { return fseeko(file, offset, SEEK_SET) == 0; }

bool flush_to_disk(std::FILE* file) {
  return std::fflush(file) == 0 && fdatasync(fileno(file)) == 0;
}

}  // namespace keel::core::os
