#include "onnxruntime/engine_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "platform/os.h"
#include "platform/stream.h"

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
  for (const std::string& path : files) {
    constexpr size_t kChunkBytes = 16 << 20;
    try {
      const auto size = static_cast<size_t>(core::os::file_size(path));
      for (size_t done = 0; done < size; done += kChunkBytes)
        add(core::os::read_part(path, done, std::min(kChunkBytes, size - done)));
    } catch (const core::Error&) {
      throw Error(KEEL_IO, "cannot read " + path + " again, to name its cached engine");
    }
  }
  return setup.cache_folder + '/' + std::to_string(XXH3_64bits_digest(&state)) + ".keel";
}

}  // namespace keel::ort
