// The JPEG decoders that some GPUs have in hardware, such as the A100 and H100.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "graph/tensor.h"

namespace keel::core {

class JpegDecoder {
 public:
  virtual ~JpegDecoder() = default;
  // RGB in page-locked host memory, or null for a file that it does not take. Calls from several
  // threads are joined into batches.
  virtual std::optional<Tensor> decode(std::string_view file) = 0;
};

// Throws `device_unavailable` unless that GPU has such a decoder, and nvJPEG is installed.
std::unique_ptr<JpegDecoder> make_jpeg_decoder(int ordinal);

}  // namespace keel::core
