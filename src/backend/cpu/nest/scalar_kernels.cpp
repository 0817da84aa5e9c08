#include "backend/cpu/nest/scalar_kernels.h"

namespace keel::core::cpu {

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
