#pragma once

#include <map>

#include "keel/keel.hpp"

namespace keel::ort {

// An ONNX model in which those initializers have other elements. Throws `invalid_input` unless the
// main graph has each, with that type and shape.
std::string with_initializers(std::string_view onnx, std::map<std::string, Tensor> replacements);

}  // namespace keel::ort
