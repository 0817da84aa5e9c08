#pragma once

#include "import/model_source.h"

namespace keel::core::onnx {

// A model that gives only these outputs, in this order, and lacks the nodes and weights that they
// do not need. It takes the same inputs. `source` must have been read without error.
std::shared_ptr<ModelSource> select_outputs(const ModelSource& source,
                                            const std::vector<std::string>& names);

}  // namespace keel::core::onnx
