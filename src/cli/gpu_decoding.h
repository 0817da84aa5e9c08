// Whether a command's JPEG files are decoded on the GPU.
#pragma once

#include "cli/jobs.h"
#include "keel/vision.hpp"

namespace keel::cli {

// Null if the CPU is to decode them. Throws if --decoder asks for a GPU that cannot.
std::optional<JpegDecoder> gpu_decoder_for(const std::vector<Job>& jobs, const Arguments& arguments,
                                           const vision::Pipeline& pipeline);

}  // namespace keel::cli
