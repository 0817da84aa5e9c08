#include "backend/cpu/matrix/finisher.h"

namespace keel::core::cpu {

std::optional<Finisher> Finisher::of(const Product& product, const ProductOperands& operands,
                                     int64_t width, int64_t step, const Kernels& kernels) {
  const Epilogue& epilogue = product.epilogue;
  if (product.finishes_in_registers && Ramp::from(epilogue.activation)) return std::nullopt;
  const Product::Axis& last = product.axes.back();
  const auto type_of = [&](bool is_given, size_t input) {
    return is_given ? product.input_types[input] : DType::F32;
  };
  Operands all;
  all[kOut] = {product.problem.dtype, step * last.out_stride};
  all[kSums] = {product.is_integer ? DType::I32 : DType::F32, width};
  if (product.finishes_in_registers) all[kSums] = all[kOut];
  all[kScale] = {type_of(epilogue.scale, epilogue.scale_input())};
  all[kBias] = {type_of(epilogue.bias, Epilogue::kBiasInput)};
  all[kResidual] = {type_of(epilogue.residual, epilogue.residual_input()),
                    step * last.residual_stride};
  return Finisher(product, operands, all, width, kernels);
}

Expr Finisher::formula_of(const Product& product, const Operands& operands) {
  const Epilogue& epilogue = product.epilogue;
  if (product.finishes_in_registers) return epilogue.activation;
  const auto read = [&](Slot slot) { return operand(slot, compute_type(operands[slot].dtype)); };
  return epilogue.formula(read(kSums), read(kScale), read(kBias), read(kResidual));
}

Finisher::Finisher(const Product& product, const ProductOperands& memory, const Operands& operands,
                   int64_t width, const Kernels& kernels)
    : is_in_place_(product.finishes_in_registers),
      scale_(memory.scale),
      bias_(memory.bias),
      operands_(operands),
      formula_(formula_of(product, operands), {operands.begin(), operands.begin() + kOut},
               operands[kOut], width, kernels) {}

void Finisher::operator()(const Rows& first, int64_t rows, Interval columns) const {
  const auto start = [&](Slot slot, const void* row) {
    return operands_[slot].at(row, 0, columns.begin);
  };
  std::byte* out = start(kOut, first.out);
  const std::array<const void*, kOut> inputs{
      is_in_place_ ? static_cast<const void*>(out) : first.sums, start(kScale, scale_),
      start(kBias, bias_), start(kResidual, first.residual)};
  formula_(inputs, out, rows, columns.size());
}

}  // namespace keel::core::cpu
