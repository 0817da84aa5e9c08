#pragma once

#include <cstdint>

namespace keel::core::cpu {

// Numbers under 1.2e-38. Trained networks have them in dead channels, and Intel's processors take a
// hundred times as long to multiply one.
enum class Subnormals : uint8_t { Kept, Flushed };

// While it lives, this thread treats them so. ARM is fast with them, and is left as it is.
class SubnormalsScope {
 public:
#if defined(__x86_64__)
  explicit SubnormalsScope(Subnormals treatment) : control_(__builtin_ia32_stmxcsr()) {
    constexpr unsigned kResultsAndOperands = 1U << 15 | 1U << 6;
    const unsigned wanted = treatment == Subnormals::Flushed ? control_ | kResultsAndOperands
                                                             : control_ & ~kResultsAndOperands;
    changes_ = wanted != control_;
    if (changes_) __builtin_ia32_ldmxcsr(wanted);
  }
  ~SubnormalsScope() {
    if (changes_) __builtin_ia32_ldmxcsr(control_);
  }
#else
  explicit SubnormalsScope(Subnormals) {}
#endif
  SubnormalsScope(const SubnormalsScope&) = delete;
  SubnormalsScope& operator=(const SubnormalsScope&) = delete;

#if defined(__x86_64__)
 private:
  unsigned control_;
  bool changes_;
#endif
};

}  // namespace keel::core::cpu
