// Reads a saved engine, whose checksum is first made right so that its sections are reached.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "fuzz/fuzzing.h"
#include "import/engine_file.h"
#include "import/model_file.h"

using namespace keel::core;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::allowing_refusal([&] {
    const os::Bytes file = fuzz::copy_of(data, size);
    if (uint64_t checksum = 0; size >= sizeof checksum) {
      checksum = XXH3_64bits(data, size - sizeof checksum);
      std::memcpy(file.data.get() + size - sizeof checksum, &checksum, sizeof checksum);
    }
    read_model(parse_engine(file, "model.keel").source)->lower({});
  });
}
