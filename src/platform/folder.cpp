#include "platform/folder.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "platform/descriptor.h"

namespace keel::core::os {

bool is_folder(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_file(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

// Not std::filesystem: libstdc++ 12 crashes if an allocation fails while it joins paths.
std::vector<std::string> list_folder(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) io_failure("list", path);
  std::vector<std::string> names;
  while (const dirent* entry = readdir(folder.get()))
    names.push_back(std::string(entry->d_name) +
                    (is_folder(path + '/' + entry->d_name) ? "/" : ""));
  std::ranges::sort(names);
  return names;
}

}  // namespace keel::core::os
