#pragma once

#include "onnxruntime/inference.h"

namespace keel::ort {

// Where the engine of this model and these options is saved. Any change to either gives another.
std::string cache_file_for(const Source& source, const Setup& setup);

}  // namespace keel::ort
