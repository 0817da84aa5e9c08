#pragma once

#include <string>
#include <string_view>

namespace keel::core::test {

// With "cuda_card" or "fake" after it, this argument makes the test program a worker.
constexpr std::string_view kWorkerArgument = "--worker";

// On SIGUSR1 it breaks its GPU context, and then stops until it is continued.
[[noreturn]] void serve_as_breakable_worker(const std::string& card);

}  // namespace keel::core::test
