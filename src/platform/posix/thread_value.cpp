#include "platform/thread_value.h"

namespace keel::core::os {
namespace {

thread_local std::shared_ptr<const void> value_of_thread;

}  // namespace

void set_thread_value(std::shared_ptr<const void> value) noexcept {
  value_of_thread = std::move(value);
}

const void* thread_value() noexcept { return value_of_thread.get(); }

}  // namespace keel::core::os
