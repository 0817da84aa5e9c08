// The bytes of small ONNX models. Each has one output, and `x` is float32.
#pragma once

#include <string>

namespace keel::support {

// From x [1, 3, h, w] and int64 `picks` [n]: those of the 4 channels of a convolution and a ReLU.
std::string picked_features();
// From x [n] and an int64 `trips`: x negated that often, by a Loop.
std::string negating_loop();
// From x [n] and int64 `to` [2]: -x in that shape, which is built anew for each `to`.
std::string reshaped_negation();
// From x [n]: x + w + w + ..., by `length` nodes, where w is -1.
std::string chain(int length);
// From x [n] and a bool `c`: -x if it is true, from within `depth` Ifs; otherwise x.
std::string nested_branches(int depth);
// From x [1, 1, n, n], one long kernel each.
std::string matrix_square();
std::string wide_pool(int window);

}  // namespace keel::support
