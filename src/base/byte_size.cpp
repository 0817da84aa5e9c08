#include "base/byte_size.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace keel::core {

int64_t parse_byte_size(std::string_view text) {
  std::string compact;
  for (const char c : text)
    if (c != ' ') compact += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  double amount = -1;
  const char* const end = compact.data() + compact.size();
  std::string_view unit(std::from_chars(compact.data(), end, amount).ptr, end);
  const size_t prefix = unit.empty() ? unit.npos : std::string_view("kmgt").find(unit[0]);
  if (prefix != unit.npos) {
    unit.remove_prefix(1);
    amount *= std::pow(unit == "b" ? 1000 : 1024, prefix + 1);
    if (unit == "i" || unit == "ib") unit = "";
  }
  if (!(unit.empty() || unit == "b") || !(amount >= 0 && amount < 0x1p62))
    fail(Code::InvalidInput, "\"{}\" is not an amount of memory such as 512MiB or 1.5GiB", text);
  return static_cast<int64_t>(amount);
}

std::string describe_bytes(int64_t bytes) {
  if (bytes < 1024) return format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; amount >= 1024 && prefix < 3; ++prefix) amount /= 1024;
  return format("{:.2f} {}iB", std::ceil(amount * 100) / 100, "KMGT"[prefix]);
}

}  // namespace keel::core
