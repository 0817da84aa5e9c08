// A formula that another kernel applies to some rows, while they are in the cache.
#pragma once

#include <span>
#include <vector>

#include "backend/cpu/nest/code.h"
#include "backend/cpu/simd/kernels.h"
#include "graph/expr.h"

namespace keel::core::cpu {

class BlockFormula {
 public:
  // About how many elements repay the cost of a call.
  static constexpr int64_t kBlockElements = 2048;
  static constexpr size_t kMostOperands = 16;

  // Its columns lie side by side.
  struct Operand {
    DType dtype = DType::F32;
    int64_t stride = 0;  // From row to row.

    std::byte* at(const void* first, int64_t row, int64_t column) const;
  };

  // `width` is the most columns that a call has.
  BlockFormula(const Expr& formula, std::vector<Operand> inputs, Operand output, int64_t width,
               const Kernels& kernels);

  // Takes the first element of each operand. One that the formula does not read may be null.
  void operator()(std::span<const void* const> inputs, void* output, int64_t rows,
                  int64_t columns) const;

 private:
  const Kernels* kernels_;
  std::vector<Operand> inputs_;
  Operand output_;
  Code code_;
};

}  // namespace keel::core::cpu
