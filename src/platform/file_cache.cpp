#include "platform/file_cache.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "platform/descriptor.h"
#include "platform/folder.h"
#include "platform/os.h"

namespace keel::core {
namespace {

constexpr size_t kHashDigits = 32;
constexpr size_t kChecksumBytes = sizeof(uint64_t);
// A file that is being written has the value's name, this, and six more letters.
constexpr std::string_view kSuffix = ".keel-cache";

std::string file_name_of(std::string_view key) {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return format("{:016x}{:016x}{}", uint64_t{hash.high64}, uint64_t{hash.low64}, kSuffix);
}

// It covers the name, so that a file is worthless under any other.
std::string checksum_of(std::string_view file_name, std::string_view value) {
  const uint64_t sum = XXH3_64bits_withSeed(value.data(), value.size(),
                                            XXH3_64bits(file_name.data(), file_name.size()));
  return {reinterpret_cast<const char*>(&sum), sizeof sum};
}

void make_private_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), 0700);
  }
}

// Writing past the limit would raise a signal.
bool may_write(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

}  // namespace

std::string FileCache::usual_folder() {
  const auto variable = [](const char* name) { return os::environment(name).value_or(""); };
  if (const std::string given = variable("KEEL_CACHE_DIR"); !given.empty())
    return given == "off" ? "" : given;
  if (const std::string caches = variable("XDG_CACHE_HOME"); caches.starts_with('/'))
    return caches + "/keel";
  const std::string home = variable("HOME");
  return home.starts_with('/') ? home + "/.cache/keel" : "";
}

std::optional<std::string> FileCache::read(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string name = file_name_of(key);
  const os::Descriptor file(folder_ + '/' + name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  struct stat status = {};
  if (fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode) ||
      (status.st_uid != geteuid() && status.st_uid != 0) || (status.st_mode & 0022) != 0 ||
      status.st_size < static_cast<off_t>(kChecksumBytes) || status.st_size > capacity_)
    return std::nullopt;
  std::string content(status.st_size, '\0');
  if (::read(file.number(), content.data(), content.size()) != status.st_size) return std::nullopt;
  std::string value = content.substr(kChecksumBytes);
  if (!content.starts_with(checksum_of(name, value))) return std::nullopt;
  futimens(file.number(), nullptr);  // Its time says when it was last used.
  return value;
}

void FileCache::write(std::string_view key, std::string_view value) {
  if (folder_.empty() || !may_write(kChecksumBytes + value.size())) return;
  if ((bytes_until_eviction_ -= std::ssize(value)) < 0) {
    bytes_until_eviction_ = capacity_ / 16;
    make_private_folders(folder_);
    evict();
  }
  const std::string name = file_name_of(key);
  const std::string path = folder_ + '/' + name;
  const std::string content = checksum_of(name, value).append(value);
  std::string partial = path + "XXXXXX";
  const os::Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (file.number() < 0) return;
  if (!file.write_all(content) || std::rename(partial.c_str(), path.c_str()) != 0)
    unlink(partial.c_str());
}

// It makes room for what is written until the next call. The folder may have other files too.
void FileCache::evict() const {
  struct File {
    std::pair<time_t, long> used;
    int64_t bytes;
    std::string path;
  };
  std::vector<std::string> names;
  try {
    names = os::list_folder(folder_);
  } catch (const Error&) {
    return;
  }
  std::vector<File> files;
  for (const std::string& name : names) {
    std::string path = folder_ + '/' + name;
    struct stat status = {};
    if (name.find(kSuffix) == kHashDigits && lstat(path.c_str(), &status) == 0)
      files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                       std::max<int64_t>(status.st_size, status.st_blocks * 512),
                       std::move(path)});
  }
  std::ranges::sort(files, std::greater(), &File::used);
  int64_t room = capacity_ - capacity_ / 8;
  for (const File& file : files)
    if ((room -= file.bytes) < 0) unlink(file.path.c_str());
}

}  // namespace keel::core
