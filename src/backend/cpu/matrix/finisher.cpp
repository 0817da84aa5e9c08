#include "backend/cpu/matrix/finisher.h"

#include "backend/cpu/nest/compounds.h"

namespace keel::core::cpu {

std::optional<Finisher> Finisher::of(const Product& product, const ProductOperands& operands,
                                     int64_t width, int64_t sums_pitch, int64_t step,
                                     const Kernels& kernels) {
  const Epilogue& epilogue = product.epilogue;
  if (product.finishes_in_registers && Ramp::from(epilogue.activation)) return std::nullopt;
  const Product::Axis& last = product.axes.back();
  const auto type_of = [&](bool is_given, size_t input) {
    return is_given ? product.input_types[input] : DType::F32;
  };
  Operands all;
  all[kOut] = {product.problem.dtype, step * last.out_stride};
  all[kSums] = {product.is_integer ? DType::I32 : DType::F32, sums_pitch};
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

std::optional<RequantiseCall> Finisher::as_requantisation(const Product& product,
                                                          const Operands& operands) {
  const Epilogue& epilogue = product.epilogue;
  if (!epilogue.activation || !epilogue.scale || epilogue.residual ||
      operands[kScale].dtype != DType::F32 || operands[kBias].dtype != DType::F32)
    return std::nullopt;
  const std::optional<CompoundMatch> quantiser = match_compound(epilogue.activation, {});
  if (!quantiser ||
      (quantiser->kind != Compound::Quantise && quantiser->kind != Compound::QuantiseQuotient))
    return std::nullopt;
  const std::optional<Ramp> ramp = Ramp::from(quantiser->operands[0]);
  if (!ramp) return std::nullopt;
  RequantiseCall call{product.is_integer, steps_of(*ramp), quantiser->kind};
  for (size_t i = 0; i < call.constants.size(); ++i)
    call.constants[i] = static_cast<float>(*quantiser->operands[i + 1].number());
  return call;
}

Finisher::Finisher(const Product& product, const ProductOperands& memory, const Operands& operands,
                   int64_t width, const Kernels& kernels)
    : is_in_place_(product.finishes_in_registers),
      has_residual_(memory.residual != nullptr),
      line_rows_(product.axes.back().size),
      scale_(memory.scale),
      bias_(memory.bias),
      operands_(operands),
      kernels_(&kernels.map),
      requantisation_(as_requantisation(product, operands)) {
  if (!requantisation_)
    formula_.emplace(formula_of(product, operands),
                     std::vector(operands.begin(), operands.begin() + kOut), operands[kOut], width,
                     kernels);
}

void Finisher::operator()(const Rows& first, int64_t rows, Interval columns) const {
  const auto start = [&](Slot slot, const void* row) {
    return operands_[slot].at(row, 0, columns.begin);
  };
  std::byte* out = start(kOut, first.out);
  const std::array<const void*, kOut> inputs{
      is_in_place_ ? static_cast<const void*>(out) : first.sums, start(kScale, scale_),
      start(kBias, bias_), start(kResidual, first.residual)};
  if (formula_) {
    const SubnormalsScope scope(Subnormals::Kept);
    return (*formula_)(inputs, out, rows, columns.size());
  }
  RequantiseCall call = *requantisation_;
  call.out = {out, operands_[kOut].stride, 1};
  call.sums = {const_cast<float*>(first.sums), operands_[kSums].stride, 1};
  call.scale = static_cast<const float*>(inputs[kScale]);
  call.bias = static_cast<const float*>(inputs[kBias]);
  call.rows = rows;
  call.lanes = columns.size();
  kernels_->requantise(call);
}

void Finisher::operator()(const RowTable& table, int64_t first_row, Interval rows,
                          const float* sums, Interval columns) const {
  for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
    count = std::min(rows.end - row, line_rows_ - (first_row + row) % line_rows_);
    const void* residual = has_residual_ ? table.residual[row] : nullptr;
    (*this)({is_in_place_ ? nullptr : sums + (row - rows.begin) * operands_[kSums].stride,
             static_cast<const std::byte*>(residual), reinterpret_cast<std::byte*>(table.out[row])},
            count, columns);
  }
}

}  // namespace keel::core::cpu
