// Named values that a file system keeps with a file. Nothing here fails.
#pragma once

#include <string>
#include <string_view>

namespace keel::core::os {

constexpr size_t kLongestAttribute = 256;

// On a file system that has none, nothing is set and each is empty.
void set_attribute(const std::string& path, const char* name, std::string_view value);
std::string attribute(const std::string& path, const char* name);

}  // namespace keel::core::os
