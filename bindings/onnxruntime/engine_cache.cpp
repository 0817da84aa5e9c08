#include "onnxruntime/engine_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <filesystem>
#include <fstream>
#include <set>

namespace keel::ort {

std::string cache_file_for(const Source& source, const Setup& setup) {
  namespace fs = std::filesystem;
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  bool names_other_files = false;
  const auto add = [&](std::string_view bytes) {
    XXH3_64bits_update(&state, bytes.data(), bytes.size());
  };
  add(source.bytes);
  std::ifstream file(source.path, std::ios::binary);
  constexpr std::string_view kExternalData = "\n\blocation\x12";
  constexpr size_t kCarried = kExternalData.size();
  std::string chunk(kCarried + (1 << 20), '\0');
  while (file.read(&chunk[kCarried], std::ssize(chunk) - kCarried) || file.gcount() > 0) {
    const std::string_view read(chunk.data(), kCarried + file.gcount());
    add(read.substr(kCarried));
    names_other_files = names_other_files || read.find(kExternalData) != read.npos;
    chunk.replace(0, kCarried, std::string(read.substr(read.size() - kCarried)));
  }

  // An engine holds the weights too, so those in other files must not have changed.
  std::set<std::string> facts{keel_version()};
  std::error_code ignored;
  if (names_other_files || source.path.ends_with(".cfg"))
    for (const auto& entry :
         fs::recursive_directory_iterator(fs::absolute(source.path, ignored).parent_path(),
                                          fs::directory_options::skip_permission_denied, ignored))
      if (entry.is_regular_file(ignored) && entry.path().extension() != ".keel")
        facts.insert(entry.path().string() + ' ' + std::to_string(entry.file_size(ignored)) + ' ' +
                     std::to_string(entry.last_write_time(ignored).time_since_epoch().count()));
  for (const auto& [key, value] : setup.options) facts.insert(key + '=' + value);
  for (const std::string& fact : facts) add(fact + '\n');
  return fs::path(setup.cache_folder) / (std::to_string(XXH3_64bits_digest(&state)) + ".keel");
}

}  // namespace keel::ort
