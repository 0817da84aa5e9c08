// Which head a detector has.
#pragma once

#include "vision/pipelines/heads.h"

namespace keel::vision {

// The setting `head`, or the one that the model's files state, or else the one that its inputs and
// outputs suggest. `labels` is how many names there are.
const Head& choose_head(const Network& network, int64_t labels, Choices& choices);

}  // namespace keel::vision
