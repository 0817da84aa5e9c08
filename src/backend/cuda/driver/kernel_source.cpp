#include "backend/cuda/driver/kernel_source.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "backend/cuda/driver/embedded_files.h"

namespace keel::core::cuda {
namespace {

Fingerprint hash_of(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return {hash.high64, hash.low64};
}

}  // namespace

Fingerprint KernelSource::fingerprint() const {
  static const Fingerprint of_files = [] {
    Fingerprint all;
    for (const EmbeddedFile& file : embedded_files()) all = all.with(hash_of(file.text));
    return all;
  }();
  return of_files.with(hash_of(entry)).with(hash_of(text));
}

size_t KernelSource::bytes() const {
  size_t total = text.size();
  for (const EmbeddedFile& file : embedded_files())
    if (text.find(file.path) != std::string::npos) total += std::strlen(file.text);
  return total;
}

}  // namespace keel::core::cuda
