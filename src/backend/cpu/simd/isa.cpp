#include "backend/cpu/simd/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

// For bytes and for bfloat16, with the system saving the tiles.
bool has_amx() {
#if defined(__x86_64__)
  constexpr unsigned kBfloat16TilesAndBytes = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr unsigned kTileState = 3U << 17;
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (~d & kBfloat16TilesAndBytes) != 0) return false;
  asm("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return (~a & kTileState) == 0;
#else
  return false;
#endif
}

Isa allowed_isa() {
  const std::string name = os::environment("KEEL_CPU_ISA").value_or("");
  if (name.empty() || name == "amx") return Isa::Amx;
  if (name == "avx512") return Isa::Avx512;
  if (name == "avx2") return Isa::Avx2;
  if (name == "baseline") return Isa::Baseline;
  fail(Code::InvalidInput, "KEEL_CPU_ISA is \"{}\"; expected amx, avx512, avx2 or baseline", name);
}

}  // namespace

Isa choose_isa() {
  const Isa allowed = allowed_isa();
  const Isa isa = std::min(supported_isa(), allowed);
  return isa == Isa::Avx512 && allowed == Isa::Amx && has_amx() && os::enable_amx() ? allowed : isa;
}

bool has_dot_products([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa >= Isa::Avx512) return __builtin_cpu_supports("avx512vnni");
  if (isa == Isa::Avx2) return __builtin_cpu_supports("avxvnni");
#endif
  return os::has_arm_dot_products();
}

}  // namespace keel::core::cpu
