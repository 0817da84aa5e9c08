// What Keel can tell of an opset that is newer than itself.
#pragma once

#include <cstdint>
#include <string_view>

namespace keel::core::onnx {

// Of ONNX's own domain. Most operators are the same in the next.
constexpr int64_t kNewestOpset = 29;

// Whether an operator that Keel has takes this attribute in `kNewestOpset`.
bool is_known_attribute(std::string_view op, std::string_view attribute);

}  // namespace keel::core::onnx
