#include "backend/cpu/matrix/activation.h"

#include <algorithm>

#include "backend/cpu/nest/compiler.h"
#include "backend/cpu/nest/interpreter.h"

namespace keel::core::cpu {

Activation::Activation(const Expr& formula, int64_t pitch, int64_t columns, const Kernels& kernels)
    : kernels_(kernels), pitch_(pitch) {
  code_ = with_largest_block([&](int64_t elements) {
    const int64_t lanes = std::clamp<int64_t>(columns, 2, elements / 2);
    const int64_t rows = elements / lanes;
    const Dim row = Dim::variable(0, rows);
    const Dim lane = Dim::variable(1, lanes);
    const Expr x({.op = Op::Load, .args = {truth(true)}, .dim = row * pitch + lane});
    const LoopNest block{.kept = {row, lane},
                         .value = with_operands(formula, {&x, 1}),
                         .address = x->dim,
                         .stores = truth(true)};
    return compile(block, {{row, rows}, {lane, lanes}}, DType::F32, kernels.map);
  });
}

bool Activation::fits_on_stack() const { return code_.scratch_bytes <= kStackScratchBytes; }

void Activation::apply(float* first, int64_t rows, int64_t columns) const {
  alignas(64) std::byte scratch[kStackScratchBytes];
  for (int64_t row = 0; row < rows; row += code_.rows) {
    for (int64_t column = 0; column < columns; column += code_.lanes) {
      auto* corner = reinterpret_cast<std::byte*>(first + row * pitch_ + column);
      Interpreter(code_, kernels_, {}, {&corner, corner, scratch})
          .run_block(std::min(code_.rows, rows - row), std::min(code_.lanes, columns - column));
    }
  }
}

}  // namespace keel::core::cpu
