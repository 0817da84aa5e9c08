#define FMT_HEADER_ONLY
#include "base/format.h"

namespace keel::core {

std::string format_packed(std::string_view pattern, fmt::format_args args) {
  return fmt::vformat(pattern, args);
}

}  // namespace keel::core
