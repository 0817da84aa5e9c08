#include "cli/outputs.h"

#include "cli/batch.h"
#include "vision/text.h"

namespace keel::cli {

void prepare_results(const Arguments& arguments) {
  prepare_output(arguments);
  if (vision::extension_of(arguments.output) != ".json")
    vision::fail(KEEL_INVALID_INPUT, "cannot write \"{}\": its name must end in .json",
                 arguments.output);
  const vision::os::Draft writable(arguments.output);
}

void write_results(const Arguments& arguments, const std::string& json) {
  vision::os::write_file(arguments.output, json);
}

}  // namespace keel::cli
