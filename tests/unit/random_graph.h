#pragma once

#include "unit/cases.h"

namespace keel::core::test {

// A valid graph of awkward sizes, in which values are shared as they are in real networks.
Case random_case(int seed);
// The same with many rows, and with warps, norms and attention among its layers.
Case random_tall_case(int seed);

}  // namespace keel::core::test
