// Numbers in binary files.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace keel::vision {

// The low `count` bytes of a number.
inline std::string big_endian(uint64_t number, int count) {
  std::string bytes;
  while (count-- > 0) bytes += static_cast<char>(number >> 8 * count);
  return bytes;
}

inline std::string little_endian(uint64_t number, int count) {
  std::string bytes = big_endian(number, count);
  std::ranges::reverse(bytes);
  return bytes;
}

// 0 if the bytes end before the number does.
inline size_t number_at(std::string_view bytes, size_t at, size_t count,
                        bool is_big_endian = true) {
  size_t number = 0;
  for (size_t i = 0; i < count && at + count <= bytes.size(); ++i)
    number = number << 8 | static_cast<uint8_t>(bytes[at + (is_big_endian ? i : count - 1 - i)]);
  return number;
}

}  // namespace keel::vision
