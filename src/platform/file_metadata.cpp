#include "platform/file_metadata.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>

namespace keel::core::os {

std::pair<uint64_t, uint64_t> identity_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return {status.st_dev, status.st_ino};
}

void set_attribute(const std::string& path, const char* name, std::string_view value) {
  setxattr(path.c_str(), name, value.data(), value.size(), 0);
}

std::string attribute(const std::string& path, const char* name) {
  std::string value(256, '\0');
  value.resize(std::max<ssize_t>(getxattr(path.c_str(), name, value.data(), value.size()), 0));
  return value;
}

}  // namespace keel::core::os
