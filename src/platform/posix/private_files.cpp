// The files of the cache on disk.
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstdlib>

#include "platform/native.h"
#include "platform/os.h"
#include "platform/posix/descriptor.h"

namespace keel::core::os {

std::string user_cache_folder() {
  if (std::string caches = environment("XDG_CACHE_HOME").value_or(""); caches.starts_with('/'))
    return caches;
  const std::string home = environment("HOME").value_or("");
  return home.starts_with('/') ? home + "/.cache" : "";
}

std::optional<std::string> read_private_file(const std::string& path, int64_t most_bytes) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  struct stat status = {};
  if (fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode) ||
      (status.st_uid != geteuid() && status.st_uid != 0) || (status.st_mode & 0022) != 0 ||
      status.st_size > most_bytes)
    return std::nullopt;
  std::string content(status.st_size, '\0');
  if (read(file.number(), content.data(), content.size()) != status.st_size) return std::nullopt;
  futimens(file.number(), nullptr);
  return content;
}

void write_private_file(const std::string& path, std::string_view content) {
  // Writing past the limit would raise a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || content.size() > limit.rlim_cur)
    return;
  std::string partial = path + "XXXXXX";
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (file.number() < 0) return;
  if (!file.write_all(content) || std::rename(partial.c_str(), path.c_str()) != 0)
    unlink(partial.c_str());
}

}  // namespace keel::core::os
