#include "backend/cuda/matrix/sm90/wgmma.h"

#include "base/format.h"

namespace keel::core::cuda::sm90 {
namespace {

const char* ptx_type(DType dtype) {
  switch (dtype) {
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    case DType::F32: return "tf32";
    case DType::I8: return "s8";
    case DType::U8: return "u8";
    default: return "e4m3";
  }
}

// The text that both forms of wgmma share: the signature, instruction and asm outputs, each up to
// and including the accumulators.
struct WgmmaText {
  WgmmaText(DType a, DType b, int64_t n) : accumulators(n / 2) {
    const bool is_integer = !is_float(a);
    std::vector<std::string> registers;
    std::vector<std::string> constraints;
    for (int64_t i = 0; i < accumulators; ++i) {
      registers.push_back(format("%{}", i));
      constraints.push_back(format("\"+{}\"(sums[{}])", is_integer ? 'r' : 'f', i));
    }
    signature = format("static INLINE void wgmma({} (&sums)[{}]", is_integer ? "int" : "float",
                       accumulators);
    instruction =
        format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}", n, 32 / size_of(a),
               is_integer ? "s32" : "f32", ptx_type(a), ptx_type(b), join(registers));
    outputs = join(constraints);
  }

  int64_t accumulators;  // Of one thread.
  std::string signature;
  std::string instruction;
  std::string outputs;
};

}  // namespace

std::string wgmma_from_shared(DType a, DType b, int64_t n) {
  const auto [count, signature, instruction, outputs] = WgmmaText(a, b, n);
  // Floats take a sign for each operand, and 16-bit floats also whether it is transposed.
  const char* options = !is_float(a) ? "" : size_of(a) == 2 ? ", 1, 1, 0, 0" : ", 1, 1";
  return format(
      "{}, u64 a, u64 b, bool accumulate) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.u32 p, %{}, 0; {}, %{}, %{}, p{}; }}\"\n"
      "  : {}\n"
      "  : \"l\"(a), \"l\"(b), \"r\"((u32)accumulate));\n}}",
      signature, count + 2, instruction, count, count + 1, options, outputs);
}

std::string wgmma_from_registers(DType dtype, int64_t n) {
  const auto [count, signature, instruction, outputs] = WgmmaText(dtype, dtype, n);
  return format(
      "{}, const u32* a, u64 b) {{\n"
      "  asm volatile(\"{}, {{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, 1;\"\n"
      "  : {}\n"
      "  : \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b));\n}}",
      signature, instruction, count, count + 1, count + 2, count + 3, count + 4, outputs);
}

}  // namespace keel::core::cuda::sm90
