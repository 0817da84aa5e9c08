// Types, numbers and scalar operations in CUDA C++, in terms of kernels/prelude.cuh.
#pragma once

#include <string>
#include <vector>

#include "graph/scalar_op.h"

namespace keel::core::cuda {

// The type in memory, and the type that arithmetic is done in.
const char* stored_type(DType type);
const char* value_type(DType type);

// Defines `I`, the type that generated code computes indices in, and `U`, its unsigned form.
std::string index_types(bool fit_32_bits);

std::string literal(Scalar value, DType type);
// `type` is that of the arguments.
std::string spell(Op op, DType type, const std::string& a, const std::string& b = "");
// The result has the value type of `to`, but is rounded as storing it in `to` would round it.
std::string spell_cast(const std::string& x, DType from, DType to);
// From the value type to the stored type. An 8-bit integer may also be a float to quantise.
std::string spell_store(const std::string& x, DType type);
// The same for neighbouring elements, as a Vector. Their number is a power of two.
std::string spell_vector(const std::vector<std::string>& elements, DType type);

}  // namespace keel::core::cuda
