// A GPU's JPEG decoder does not report damage: where the data end early, it leaves pixels of an
// earlier picture. So it is given only files that have been read through here.
#pragma once

#include <optional>
#include <string_view>

#include "base/box.h"

namespace keel::core {

// The shape [height, width, 3] of a plain and intact JPEG file, and null for any other bytes. Plain
// is 8 bits of grey, or of YCbCr in 4:4:4, 4:2:2 or 4:2:0, in one sequential Huffman scan. Intact
// means that the scan has valid codes for exactly the blocks of the picture.
std::optional<Extents> shape_of_intact_jpeg(std::string_view file);

}  // namespace keel::core
