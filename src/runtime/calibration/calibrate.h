#pragma once

#include "passes/calibration.h"
#include "runtime/model.h"
#include "runtime/options.h"

namespace keel::core {

// What the options' precision needs: found by running their samples on the backend, within their
// budget, or else taken from a saved engine. Null if there is nothing for Keel to quantise.
std::shared_ptr<const Calibration> calibrate(const Model& model,
                                             const std::shared_ptr<Backend>& backend,
                                             const Options& options);

}  // namespace keel::core
