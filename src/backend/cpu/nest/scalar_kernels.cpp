#include "backend/cpu/nest/scalar_kernels.h"

#include <cmath>

namespace keel::core::cpu {
namespace {

template <Op kOp>
float by_library(float a, [[maybe_unused]] float b) {
  if constexpr (kOp == Op::Tan) return std::tan(a);
  if constexpr (kOp == Op::Asin) return std::asin(a);
  if constexpr (kOp == Op::Acos) return std::acos(a);
  if constexpr (kOp == Op::Atan) return std::atan(a);
  if constexpr (kOp == Op::Rem) return std::fmod(a, b);
  if constexpr (kOp == Op::Pow) return std::pow(a, b);
}

template <Op kOp>
void map_by_library(const MapCall& call) {
  const Grid& a = call.in[0];
  const Grid& b = call.in[is_binary(kOp)];
  for (int64_t row = 0; row < call.rows; ++row)
    for (int64_t lane = 0; lane < call.lanes; ++lane)
      call.out.row<float>(row)[lane] = by_library<kOp>(a.row<float>(row)[lane * a.lane_stride],
                                                       b.row<float>(row)[lane * b.lane_stride]);
}

}  // namespace

MapKernel scalar_kernel(Meaning meaning) {
  if (meaning.from != DType::F32) return map_by_definition;
  switch (meaning.op) {
    case Op::Tan: return map_by_library<Op::Tan>;
    case Op::Asin: return map_by_library<Op::Asin>;
    case Op::Acos: return map_by_library<Op::Acos>;
    case Op::Atan: return map_by_library<Op::Atan>;
    case Op::Rem: return map_by_library<Op::Rem>;
    case Op::Pow: return map_by_library<Op::Pow>;
    default: return map_by_definition;
  }
}

void map_by_definition(const MapCall& call) {
  const auto [op, type, result_type] = call.meaning;
  for (int64_t row = 0; row < call.rows; ++row) {
    for (int64_t lane = 0; lane < call.lanes; ++lane) {
      const auto operand = [&](size_t which, DType as) {
        const Grid& in = call.in[which];
        return load(in.data, lane_type(as), row * in.row_stride + lane * in.lane_stride);
      };
      Scalar result;
      if (op == Op::Cast)
        result = convert(operand(0, type), type, result_type);
      else if (op == Op::Select)
        result = operand(operand(0, DType::Bool).integer() ? 1 : 2, type);
      else
        result = compute(op, type, operand(0, type), is_binary(op) ? operand(1, type) : Scalar());
      store(call.out.data, lane_type(result_type), row * call.out.row_stride + lane, result);
    }
  }
}

}  // namespace keel::core::cpu
