#include "backend/cpu/simd/isa.h"

#include <algorithm>

#include "base/error.h"
#include "platform/os.h"
#include "platform/processor.h"

namespace keel::core::cpu {
namespace {

Isa supported_isa() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("ssse3"))
    fail(Code::DeviceUnavailable, "the cpu device needs a processor with SSSE3");
  // Every processor with these has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return Isa::Baseline;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return has_avx512 ? Isa::Avx512 : Isa::Avx2;
#else
  return Isa::Baseline;
#endif
}

Isa allowed_isa() {
  const std::string name = os::environment("KEEL_CPU_ISA").value_or("");
  if (name.empty() || name == "avx512") return Isa::Avx512;
  if (name == "avx2") return Isa::Avx2;
  if (name == "baseline") return Isa::Baseline;
  fail(Code::InvalidInput, "KEEL_CPU_ISA is \"{}\"; expected avx512, avx2 or baseline", name);
}

}  // namespace

Isa choose_isa() { return std::min(supported_isa(), allowed_isa()); }

bool has_dot_products([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::Avx512) return __builtin_cpu_supports("avx512vnni");
  if (isa == Isa::Avx2) return __builtin_cpu_supports("avxvnni");
#endif
  return os::has_arm_dot_products();
}

}  // namespace keel::core::cpu
