// What is left of an epilogue once the kernel has done what it can in registers. It runs on a few
// rows at a time, while they are in the cache.
#pragma once

#include <array>
#include <optional>

#include "backend/cpu/matrix/product.h"
#include "backend/cpu/matrix/row_table.h"
#include "backend/cpu/nest/block_formula.h"

namespace keel::core::cpu {

class Finisher {
 public:
  static constexpr int64_t kBlockElements = BlockFormula::kBlockElements;

  // The first of some rows that lie evenly along the product's last axis.
  struct Rows {
    // At the first column to do. A kernel that finishes in registers has them in `out` instead.
    const float* sums = nullptr;
    const std::byte* residual = nullptr;
    std::byte* out = nullptr;
  };

  // Empty if nothing is left to do. `width` is the most columns that a call has. The rows of a call
  // are `step` positions apart.
  static std::optional<Finisher> of(const Product& product, const ProductOperands& operands,
                                    int64_t width, int64_t sums_pitch, int64_t step,
                                    const Kernels& kernels);

  void operator()(const Rows& first, int64_t rows, Interval columns) const;
  // For some rows of a table that starts at `first_row` of its matrix. `sums` are those of the
  // first.
  void operator()(const RowTable& table, int64_t first_row, Interval rows, const float* sums,
                  Interval columns) const;

 private:
  enum Slot : uint8_t { kSums, kScale, kBias, kResidual, kOut };
  using Operands = std::array<BlockFormula::Operand, kOut + 1>;

  Finisher(const Product& product, const ProductOperands& memory, const Operands& operands,
           int64_t width, const Kernels& kernels);
  static Expr formula_of(const Product& product, const Operands& operands);
  static std::optional<RequantiseCall> as_requantisation(const Product& product,
                                                         const Operands& operands);

  bool is_in_place_;
  bool has_residual_;
  int64_t line_rows_;
  const std::byte* scale_;
  const std::byte* bias_;
  Operands operands_;
  const MapKernels* kernels_;
  std::optional<RequantiseCall> requantisation_;  // Without its operands.
  std::optional<BlockFormula> formula_;           // For any other epilogue.
};

}  // namespace keel::core::cpu
