// Files that users mistake for a model or a tensor.
#pragma once

#include <string_view>

#include "base/error.h"

namespace keel::core {

// The error of a file that has failed to parse, with its path in front. If the file is of another
// kind that is known, the message says so instead, and what to do about it.
Error explained(const Error& error, std::string_view path, std::string_view content);

}  // namespace keel::core
