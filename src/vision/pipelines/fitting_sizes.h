// A model that takes many sizes may still not take all, and says so only at some inner node.
#pragma once

#include "vision/model/intake.h"

namespace keel::vision {

using ModelCall = std::function<Values(const Intake::Input&)>;

// The least power of two whose multiples near this size the model takes. Null if there is none.
std::optional<int64_t> fitting_multiple(Size size, int64_t channels, const ModelCall& call);

// Throws `invalid_input`, with the sizes that fit, if the model does not take this one but takes
// multiples of some number.
void require_fitting_size(Size size, int64_t channels, const ModelCall& call);

}  // namespace keel::vision
