#include "onnxruntime/engine_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <fstream>

namespace keel::ort {

std::string cache_file_for(const ModelLocation& source, std::vector<std::string> files,
                           const Setup& setup) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  const auto add = [&](std::string_view bytes) {
    XXH3_64bits_update(&state, bytes.data(), bytes.size());
  };
  add(keel_version());
  for (const auto& [key, value] : setup.options) add(key + '=' + value + '\n');
  add(source.bytes);
  if (files.empty() && !source.path.empty()) files = {source.path};
  std::string chunk(1 << 20, '\0');
  for (const std::string& path : files) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw Error(KEEL_IO, "cannot read " + path + " again, to name its cached engine");
    while (file.read(chunk.data(), std::ssize(chunk)) || file.gcount() > 0)
      add(std::string_view(chunk).substr(0, file.gcount()));
  }
  return setup.cache_folder + '/' + std::to_string(XXH3_64bits_digest(&state)) + ".keel";
}

}  // namespace keel::ort
