// Keel's recursions are bounded, but they and NVIDIA's libraries need more stack than some threads
// have.
#pragma once

#include <functional>

namespace keel::core::os {

// Whether `with_ample_stack` would stay on this thread.
bool has_ample_stack();

// Calls `work`, and passes on what it throws. If this thread's stack is small or nearly used up, it
// waits while a new thread makes the call, under the same cancellation.
void with_ample_stack(const std::function<void()>& work);

}  // namespace keel::core::os
