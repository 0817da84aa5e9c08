#pragma once

namespace keel::core::cpu {

// While it lives, this thread takes numbers under 1.2e-38 for zero. Trained networks have them in
// dead channels, and Intel's processors take a hundred times as long to multiply one.
class FlushedSubnormals {
 public:
#if defined(__x86_64__)
  explicit FlushedSubnormals(bool flushes = true) : control_(__builtin_ia32_stmxcsr()) {
    constexpr unsigned kResultsAndOperands = 1U << 15 | 1U << 6;
    if (flushes) __builtin_ia32_ldmxcsr(control_ | kResultsAndOperands);
  }
  ~FlushedSubnormals() { __builtin_ia32_ldmxcsr(control_); }
#else
  explicit FlushedSubnormals(bool /*flushes*/ = true) {}
#endif
  FlushedSubnormals(const FlushedSubnormals&) = delete;
  FlushedSubnormals& operator=(const FlushedSubnormals&) = delete;

#if defined(__x86_64__)
 private:
  unsigned control_;
#endif
};

}  // namespace keel::core::cpu
