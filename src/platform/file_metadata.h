// What a file system knows of a file besides its content. Nothing here fails.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace keel::core::os {

// The device and inode, which are the same by any name or link. Zeros if there is no such file.
std::pair<uint64_t, uint64_t> identity_of(const std::string& path);

// Extended attributes. On a file system that has none, nothing is set and each is empty.
void set_attribute(const std::string& path, const char* name, std::string_view value);
std::string attribute(const std::string& path, const char* name);

}  // namespace keel::core::os
