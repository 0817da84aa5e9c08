#pragma once

#include "import/model_file.h"

namespace keel::core::darknet {

// The summary needs no weights, so what is wrong with their file is only said by `lower`.
std::unique_ptr<ModelFile> read(std::string_view config, const std::string& weights_path);

}  // namespace keel::core::darknet
