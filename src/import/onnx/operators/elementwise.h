// Elementwise functions that other operators apply too.
#pragma once

#include "import/onnx/operator.h"

namespace keel::core::onnx {

// A whole number held in a float, as the nearest value of an integer type.
Expr saturated(const Expr& x, DType type);

// The same bits, as another type of that width.
Value reinterpreted(Value x, DType to);

// The activation that a fused or recurrent operator names, given its parameters in ONNX's order.
Expr activated(const Expr& v, std::string_view name, const std::vector<double>& parameters);
// The same of a tensor. An empty name is none.
Value fused_activation(Value x, std::string_view name, const std::vector<double>& parameters);

}  // namespace keel::core::onnx
