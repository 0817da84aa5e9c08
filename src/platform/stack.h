// Keel's recursions are bounded, but they and NVIDIA's libraries need more stack than some threads
// have.
#pragma once

#include <functional>

namespace keel::core::os {

constexpr size_t kAmpleStackBytes = 2 << 20;
constexpr size_t kOwnStackBytes = 16 << 20;

// Whether `with_ample_stack` would stay on this stack.
bool has_ample_stack();

// Calls `work`, and passes on what it throws. If this thread's stack is small or nearly used up,
// the call is made on a stack of Keel's own, under the same cancellation. On Windows that is a
// fiber of this thread, and elsewhere a new thread.
void with_ample_stack(const std::function<void()>& work);

}  // namespace keel::core::os
