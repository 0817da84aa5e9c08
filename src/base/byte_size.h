// Amounts of memory as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace keel::core {

// "1.5GiB", "800 MB", "4096". K, M, G and T alone are powers of 1024. Throws `invalid_input`.
int64_t parse_byte_size(std::string_view text);

// "1.50 GiB", rounded up, so that a budget copied from a message is enough.
std::string describe_bytes(int64_t bytes);

}  // namespace keel::core
