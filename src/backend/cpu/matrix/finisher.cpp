#include "backend/cpu/matrix/finisher.h"

#include <algorithm>

#include "backend/cpu/nest/compiler.h"
#include "backend/cpu/nest/interpreter.h"

namespace keel::core::cpu {

std::byte* Finisher::Operand::at(const void* first, int64_t row, int64_t column) const {
  if (!first) return nullptr;
  return static_cast<std::byte*>(const_cast<void*>(first)) +
         (row * stride + column) * size_of(dtype);
}

std::optional<Finisher> Finisher::of(const Product& product, const ProductOperands& operands,
                                     int64_t width, int64_t step, const Kernels& kernels) {
  if (product.epilogue->is_plain() && Ramp::from(product.epilogue->activation)) return std::nullopt;
  return Finisher(product, operands, width, step, kernels);
}

Finisher::Finisher(const Product& product, const ProductOperands& operands, int64_t width,
                   int64_t step, const Kernels& kernels)
    : kernels_(&kernels),
      is_in_place_(product.epilogue->is_plain()),
      scale_(operands.scale),
      bias_(operands.bias) {
  const Epilogue& epilogue = *product.epilogue;
  const Product::Axis& last = product.axes.back();
  const auto type_of = [&](bool is_given, size_t input) {
    return is_given ? product.input_types[input] : DType::F32;
  };
  operands_[kOut] = {product.problem.dtype, step * last.out_stride};
  operands_[kSums] =
      is_in_place_ ? operands_[kOut] : Operand{product.is_integer ? DType::I32 : DType::F32, width};
  operands_[kScale] = {type_of(epilogue.scale, epilogue.scale_input())};
  operands_[kBias] = {type_of(epilogue.bias, Epilogue::kBiasInput)};
  operands_[kResidual] = {type_of(epilogue.residual, epilogue.residual_input()),
                          step * last.residual_stride};

  for (int64_t elements = kBlockElements;; elements /= 2) {
    const int64_t lanes = std::clamp<int64_t>(width, 2, elements);
    const Dim row = Dim::variable(0, elements / lanes);
    const Dim column = Dim::variable(1, lanes);
    const auto read = [&](Slot slot) {
      return Expr({.op = Op::Load,
                   .type = compute_type(operands_[slot].dtype),
                   .args = {truth(true)},
                   .slot = slot,
                   .dim = row * operands_[slot].stride + column,
                   .stored = operands_[slot].dtype});
    };
    const Expr sum = read(kSums);
    LoopNest nest{.kept = {row, column},
                  .address = row * operands_[kOut].stride + column,
                  .stores = truth(true)};
    std::erase(nest.kept, Dim(0));
    nest.value = is_in_place_ ? with_operands(epilogue.activation, {&sum, 1})
                              : epilogue.formula(sum, read(kScale), read(kBias), read(kResidual));
    code_ = compile(nest, {{row, elements / lanes}, {column, lanes}}, product.problem.dtype,
                    kernels.map);
    if (code_.scratch_bytes <= kStackScratchBytes) return;
    ensure(elements > 2, "an epilogue's formula is small");
  }
}

void Finisher::operator()(const Rows& first, int64_t rows, Interval columns) const {
  alignas(64) std::byte scratch[kStackScratchBytes];
  for (int64_t row = 0; row < rows; row += code_.rows) {
    for (int64_t column = columns.begin; column < columns.end; column += code_.lanes) {
      std::byte* out = operands_[kOut].at(first.out, row, column);
      const std::array inputs{
          is_in_place_ ? out : operands_[kSums].at(first.sums, row, column - columns.begin),
          operands_[kScale].at(scale_, 0, column), operands_[kBias].at(bias_, 0, column),
          operands_[kResidual].at(first.residual, row, column)};
      Interpreter(code_, *kernels_, {}, {inputs.data(), out, scratch})
          .run_block(std::min(code_.rows, rows - row), std::min(code_.lanes, columns.end - column));
    }
  }
}

}  // namespace keel::core::cpu
