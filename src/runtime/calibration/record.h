// A calibration as bytes, for a saved engine. Unlike Keel's private formats, which are protobuf,
// this is a fixed layout that docs/engines.md publishes and that users' engines hold.
#pragma once

#include "passes/calibration.h"

namespace keel::core {

constexpr const char* kCalibrationSection = "calibration";

std::string write_calibration(const Calibration& calibration);
// Throws `invalid_model` if they are damaged.
Calibration read_calibration(std::string_view bytes);

}  // namespace keel::core
