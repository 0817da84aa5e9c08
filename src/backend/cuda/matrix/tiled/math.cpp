#include "backend/cuda/matrix/tiled/math.h"

#include <algorithm>
#include <array>

#include "backend/cuda/matrix/operands.h"
#include "base/checked.h"

namespace keel::core::cuda::tiled {
namespace {

bool can_multiply(MathKind kind, const Card& card, DType dtype, bool allows_tf32, bool is_strict) {
  switch (kind) {
    case MathKind::Simt: return true;
    case MathKind::Wmma: return card.has_wmma && dtype == DType::F16;
    // 3xTF32 is accurate to a rounding error, but may be inexact where FP32 is exact, which a
    // strict layer does not allow.
    case MathKind::SplitTf32:
      return card.has_tf32 && dtype == DType::F32 && !allows_tf32 && !is_strict;
    case MathKind::Mma: break;
  }
  if (dtype == DType::F32) return card.has_tf32 && allows_tf32;
  if (dtype == DType::BF16) return card.has_bf16;
  return dtype == DType::F8 ? card.has_fp8 : card.has_mma;
}

bool is_swizzled(MathKind kind) { return kind == MathKind::Mma || kind == MathKind::SplitTf32; }

}  // namespace

const char* name_of(MathKind kind) {
  constexpr std::array kNames{"simt", "wmma", "mma", "mma_3xtf32"};
  return kNames[static_cast<size_t>(kind)];
}

std::optional<Math> Math::of(MathKind kind, const Card& card, const Request& request) {
  const DType dtype = request.step().inputs[0].type.dtype;
  const Epilogue epilogue = epilogue_of(request.node());
  if (!accumulates_in_32_bits(request.step()) ||
      !can_multiply(kind, card, dtype, request.precision != Precision::Fp32, epilogue.is_strict))
    return std::nullopt;
  return Math{kind, dtype, &card};
}

int64_t Math::sum_registers(int64_t rows, int64_t columns) const {
  return rows * columns / 32 * (kind == MathKind::SplitTf32 ? 2 : 1);
}

int64_t Math::fragment_registers(int64_t rows, int64_t columns) const {
  if (kind == MathKind::Simt) return rows / 2 + columns;
  return (rows + columns) / (kind == MathKind::Wmma ? 2 : 4);
}

const char* Math::layout() const {
  return is_swizzled(kind) ? "keel::kernels::SwizzledRows" : "keel::kernels::PaddedRows";
}

int64_t Math::row_pitch(int64_t row_bytes) const {
  return is_swizzled(kind) ? kernels::swizzled_pitch(static_cast<int>(row_bytes))
                           : row_bytes + kernels::kRowPaddingBytes;
}

double Math::rate() const {
  if (kind == MathKind::Simt) return 0.8 * card->fp32_rate * (is_float(dtype) ? 1 : 3);
  // From Hopper on, data-centre cards reach their peak only with newer instructions, such as wgmma,
  // so the rate of mma.sync is capped.
  const double for_fp16 = std::min(card->tensor_rate, 1300.0);
  const double products = kind == MathKind::SplitTf32 ? 3 : 1;
  return for_fp16 * 2 / static_cast<double>(size_of(dtype)) / products;
}

int64_t Math::least_blocks_per_sm(int64_t threads, int64_t registers, int64_t shared_bytes) const {
  // The compiler interleaves FMAs with loads more freely than it does mma, so the estimate of
  // registers is less reliable for SIMT kernels, and gets a margin.
  const int64_t margin = kind == MathKind::Simt ? 44 : 0;
  return std::min<int64_t>(occupancy(*card, threads, registers + margin, shared_bytes), 4);
}

int64_t occupancy(const Card& card, int64_t threads, int64_t registers, int64_t shared_bytes) {
  const int64_t reserved = card.shared_bytes_per_sm > card.shared_bytes_per_block ? 1024 : 0;
  return std::clamp<int64_t>(std::min(card.registers_per_sm / (threads * round_up(registers, 8)),
                                      card.shared_bytes_per_sm / (shared_bytes + reserved)),
                             1, 8);
}

}  // namespace keel::core::cuda::tiled
