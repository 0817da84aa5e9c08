// What is left of an epilogue once the kernel has done what it can in registers. It runs on a few
// rows at a time, while they are in the cache.
#pragma once

#include <optional>

#include "backend/cpu/matrix/product.h"
#include "backend/cpu/nest/code.h"

namespace keel::core::cpu {

class Finisher {
 public:
  // About how many elements repay the cost of a call.
  static constexpr int64_t kBlockElements = 2048;

  // The first of some rows that lie evenly along the product's last axis.
  struct Rows {
    // At the first column to do. A plain epilogue has its sums in `out` instead.
    const float* sums = nullptr;
    const std::byte* residual = nullptr;
    std::byte* out = nullptr;
  };

  // Empty if nothing is left to do. `width` is the pitch of the sums, and the most columns that a
  // call has. The rows of a call are `step` positions apart.
  static std::optional<Finisher> of(const Product& product, const ProductOperands& operands,
                                    int64_t width, int64_t step, const Kernels& kernels);

  void operator()(const Rows& first, int64_t rows, Interval columns) const;

 private:
  struct Operand {
    DType dtype = DType::F32;
    int64_t stride = 0;  // From row to row.

    std::byte* at(const void* first, int64_t row, int64_t column) const;
  };
  enum Slot : uint8_t { kSums, kScale, kBias, kResidual, kOut };

  Finisher(const Product& product, const ProductOperands& operands, int64_t width, int64_t step,
           const Kernels& kernels);

  const Kernels* kernels_;
  bool is_in_place_;
  const std::byte* scale_;
  const std::byte* bias_;
  std::array<Operand, kOut + 1> operands_;
  Code code_;
};

}  // namespace keel::core::cpu
