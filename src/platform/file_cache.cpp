#include "platform/file_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "base/checked.h"
#include "base/error.h"
#include "platform/native.h"
#include "platform/os.h"
#include "platform/path.h"

namespace keel::core {
namespace {

constexpr size_t kHashDigits = 32;
constexpr size_t kChecksumBytes = sizeof(uint64_t);
// A file that is being written has the value's name, this, and more letters.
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

}  // namespace

std::string FileCache::usual_folder() {
  if (const std::string given = os::environment("KEEL_CACHE_DIR").value_or(""); !given.empty())
    return given == "off" ? "" : given;
  const std::string caches = os::user_cache_folder();
  return caches.empty() ? "" : os::joined_path(caches, "keel");
}

std::optional<std::string> FileCache::read(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string name = file_name_of(key);
  const std::string content =
      os::read_private_file(os::joined_path(folder_, name), capacity_).value_or("");
  if (content.size() < kChecksumBytes) return std::nullopt;
  std::string value = content.substr(kChecksumBytes);
  if (!content.starts_with(checksum_of(name, value))) return std::nullopt;
  return value;
}

void FileCache::write(std::string_view key, std::string_view value) {
  if (folder_.empty()) return;
  if ((bytes_until_eviction_ -= std::ssize(value)) < 0) {
    bytes_until_eviction_ = capacity_ / 16;
    try {
      os::create_folders(folder_, os::Privacy::OwnerOnly);
    } catch (const Error&) {
      return;
    }
    evict();
  }
  const std::string name = file_name_of(key);
  os::write_private_file(os::joined_path(folder_, name), checksum_of(name, value).append(value));
}

// It makes room for what is written until the next call. The folder may have other files too.
void FileCache::evict() const {
  constexpr int64_t kDiskBlockBytes = 4096;
  struct File {
    int64_t used;
    int64_t bytes;
    std::string path;
  };
  std::vector<File> files;
  for (const auto& [name, status] : os::list_folder_if_there(folder_))
    if (status && name.find(kSuffix) == kHashDigits)
      files.push_back({status->changed, round_up(status->bytes, kDiskBlockBytes),
                       os::joined_path(folder_, name)});
  std::ranges::sort(files, std::greater(), &File::used);
  int64_t room = capacity_ - capacity_ / 8;
  for (const File& file : files)
    if ((room -= file.bytes) < 0) os::remove_file(file.path);
}

}  // namespace keel::core
