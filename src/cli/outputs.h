// Which files a command may write.
#pragma once

#include "cli/commands.h"

namespace keel::cli {

// For `eval -o`. The first throws, before any work is done, unless the second could write.
void prepare_results(const Arguments& arguments);
void write_results(const Arguments& arguments, const std::string& json);

}  // namespace keel::cli
