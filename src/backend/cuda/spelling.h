// Types, numbers and scalar operations in CUDA C++, with the help of the prelude.
#pragma once

#include <string>
#include <vector>

#include "graph/scalar_op.h"

namespace keel::core::cuda {

// The type in memory, and the type that arithmetic is done in.
const char* stored_type(DType type);
const char* value_type(DType type);

std::string literal(Scalar value, DType type);
// `type` is that of the arguments.
std::string spell(Op op, DType type, const std::string& a, const std::string& b = "");
// To the value type of `to`, rounded as `to` is.
std::string spell_cast(const std::string& x, DType from, DType to);
// From the value type to the stored type. An 8-bit integer may also be a float to quantise.
std::string spell_store(const std::string& x, DType type);
// The same for a power of two of neighbours, as a Pack.
std::string spell_pack(const std::vector<std::string>& elements, DType type);

}  // namespace keel::core::cuda
