// From text as it is stored to text as it is seen.
#pragma once

#include <string>
#include <string_view>

namespace keel::vision {

// The letters of a line of UTF-8. Arabic ones take their joined forms, and phrases in Arabic and
// Hebrew are reversed, but for their numbers.
std::u32string letters_from_left(std::string_view text);

}  // namespace keel::vision
