#pragma once

#include <string>
#include <vector>

namespace keel::core::os {

// These follow links, and give false if nothing is there.
bool is_folder(const std::string& path);
bool is_file(const std::string& path);

// The names in a folder, sorted. That of a folder ends in a slash. Failures are `io`.
std::vector<std::string> list_folder(const std::string& path);

}  // namespace keel::core::os
