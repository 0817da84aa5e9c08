#pragma once

#include "onnxruntime/inference.h"

namespace keel::ort {

// Where the engine of a model, which has been read from `files`, is saved. An engine holds the
// weights too, so any change to them or to the options gives another name.
std::string cache_file_for(const ModelLocation& source, std::vector<std::string> files,
                           const Setup& setup);

}  // namespace keel::ort
