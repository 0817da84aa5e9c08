// Reads a JPEG file through, as is done before a GPU may decode it.
#include "fuzz/fuzzing.h"
#include "import/jpeg_scan.h"

using namespace keel::core;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shape_of_intact_jpeg({reinterpret_cast<const char*>(data), size});
  return 0;
}
