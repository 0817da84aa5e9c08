// Stands in for operator new, and for the calloc and mmap that Keel calls.
#pragma once

#include <cstdint>

namespace keel::support {

// Of the allocations from now on, counted from 0, this one fails. Negative is none.
void fail_allocation(int64_t number);
// Whether it has been reached.
bool allocation_has_failed();
// Blocks and mappings that are not yet freed.
int64_t live_allocations();

}  // namespace keel::support
