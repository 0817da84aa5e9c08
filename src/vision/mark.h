// The mark by which Keel knows the files that it has written.
//
// It gives the file's size, in a comment or in padding. Other programs drop it or change the size,
// so a file that has been edited or converted counts as the user's.
#pragma once

#include <string>

#include "vision/files.h"

namespace keel::vision {

// The file is finished, of the format that `ending` or else its name says. If that has no
// place for the mark, it is an extended attribute, where the file system has those.
void add_mark(PendingFile& pending, std::string ending = "");
bool has_mark(const std::string& path);

}  // namespace keel::vision
