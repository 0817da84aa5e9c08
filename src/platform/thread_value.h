// One object that each thread keeps alive for itself, until it sets another or ends.
#pragma once

#include <memory>

namespace keel::core::os {

void set_thread_value(std::shared_ptr<const void> value) noexcept;
// Null until it is set.
const void* thread_value() noexcept;

}  // namespace keel::core::os
