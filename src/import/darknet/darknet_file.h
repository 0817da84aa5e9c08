#pragma once

#include "import/model_file.h"

namespace keel::core::darknet {

// The summary needs no weights, so what is wrong with their file is only said by `lower`.
std::unique_ptr<ModelFile> read(std::shared_ptr<ModelSource> source);

}  // namespace keel::core::darknet
