#pragma once

#include <string>
#include <vector>

namespace keel::core::os {

// The names in a folder, sorted. That of a folder ends in a slash. Failures are `io`.
std::vector<std::string> list_folder(const std::string& path);

}  // namespace keel::core::os
