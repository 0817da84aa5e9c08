#pragma once

namespace keel::core::os {

// Calls `function(argument)`. If that tries to exit the thread, the thread instead sleeps until the
// process ends, so that none of the caller's frames is unwound.
void call_without_thread_exit(void (*function)(void*), void* argument);

}  // namespace keel::core::os
