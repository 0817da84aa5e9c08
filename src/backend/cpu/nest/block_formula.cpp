#include "backend/cpu/nest/block_formula.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/nest/compiler.h"
#include "backend/cpu/nest/interpreter.h"
#include "base/error.h"

namespace keel::core::cpu {

std::byte* BlockFormula::Operand::at(const void* first, int64_t row, int64_t column) const {
  if (!first) return nullptr;
  return static_cast<std::byte*>(const_cast<void*>(first)) +
         (row * stride + column) * size_of(dtype);
}

BlockFormula::BlockFormula(const Expr& formula, std::vector<Operand> inputs, Operand output,
                           int64_t width, const Kernels& kernels)
    : kernels_(&kernels), inputs_(std::move(inputs)), output_(output) {
  ensure(inputs_.size() <= kMostOperands, "a kernel's formula has few operands");
  for (int64_t elements = kBlockElements;; elements /= 2) {
    const int64_t lanes = std::clamp<int64_t>(width, 2, elements);
    const Dim row = Dim::variable(0, elements / lanes);
    const Dim column = Dim::variable(1, lanes);
    std::vector<Expr> loads;
    loads.reserve(inputs_.size());
    for (const auto& [dtype, stride] : inputs_)
      loads.push_back(Expr({.op = Op::Load,
                            .type = compute_type(dtype),
                            .args = {truth(true)},
                            .slot = static_cast<int>(loads.size()),
                            .dim = row * stride + column,
                            .stored = dtype}));
    LoopNest nest{.kept = {row, column},
                  .value = with_operands(formula, loads),
                  .address = row * output.stride + column,
                  .stores = truth(true)};
    std::erase(nest.kept, Dim(0));
    NestAnalysis analysis(nest);
    code_ =
        compile(analysis, {{row, elements / lanes}, {column, lanes}}, output.dtype, kernels.map);
    if (code_.scratch_bytes <= kStackScratchBytes) return;
    ensure(elements > 2, "a kernel's formula is small");
  }
}

void BlockFormula::operator()(std::span<const void* const> inputs, void* output, int64_t rows,
                              int64_t columns) const {
  alignas(64) std::byte scratch[kStackScratchBytes];
  std::array<std::byte*, kMostOperands> corners{};
  for (int64_t row = 0; row < rows; row += code_.rows) {
    for (int64_t column = 0; column < columns; column += code_.lanes) {
      for (size_t i = 0; i < inputs_.size(); ++i)
        corners[i] = inputs_[i].at(inputs[i], row, column);
      Interpreter(code_, *kernels_, {}, {corners.data(), output_.at(output, row, column), scratch})
          .run_block(std::min(code_.rows, rows - row), std::min(code_.lanes, columns - column));
    }
  }
}

}  // namespace keel::core::cpu
