#include "import/onnx/operators/packed_weights.h"

#include "import/onnx/operators/matrix.h"

namespace keel::core::onnx {
namespace {

// Input `which`, which must have as many elements as a matrix of that shape.
Tensor stored_matrix(const Call& call, size_t which, const Dim& rows, const Dim& columns) {
  const Value matrix = reshape(call[which], {rows, columns});
  if (!matrix.constant()) fail(Code::Unsupported, "quantised weights that are not constants");
  return *matrix.constant();
}

Tensor packed_matrix(const Call& call, size_t which, int64_t rows, const Dim& room, int bits,
                     int64_t count) {
  if (call[which].dtype() != DType::U8)
    fail(Code::InvalidModel, "packed weights must be uint8, not {}", call[which].dtype());
  return unpacked(stored_matrix(call, which, rows, ceil_div(room * bits, 8)), bits, count);
}

}  // namespace

Tensor dequantised_blocks(const Tensor& x, const Tensor& scales, const Tensor& zeros, size_t axis,
                          int64_t block) {
  const auto floats = [](const Tensor& of) { return reinterpret_cast<float*>(of.data()); };
  Tensor result = x.converted(DType::F32);
  const Tensor steps = scales.converted(DType::F32);
  const Tensor offsets = zeros.converted(DType::F32);
  const int64_t inner = row_major_strides(x.shape())[axis];
  const int64_t length = x.shape()[axis];
  float* next = floats(result);
  const float* const end = next + result.count();
  for (int64_t outer = 0; next < end; ++outer) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t first = (outer * scales.shape()[axis] + i / block) * inner;
      for (int64_t j = first; j < first + inner; ++j, ++next)
        *next = (*next - floats(offsets)[j]) * floats(steps)[j];
    }
  }
  return result;
}

// The weights are [N, blocks, bytes of a block]. Zero points are packed likewise, or are floats.
Results matmul_n_bits(const Call& call) {
  const int64_t inputs = call.integer("K");
  const int64_t outputs = call.integer("N");
  const int64_t block = call.integer("block_size");
  const int64_t given_bits = call.integer("bits", 4);
  if (inputs < 1 || outputs < 1 || block < 1 || given_bits < 1 || given_bits > 8)
    fail(Code::InvalidModel, "K, N and block_size must be positive, and bits from 1 to 8");
  if (call.optional(4) || call.integer("weight_prepacked", 0) != 0)
    fail(Code::Unsupported, "weights that are reordered by g_idx or for one device");
  const auto bits = static_cast<int>(given_bits);
  const int64_t blocks = (inputs - 1) / block + 1;

  const Tensor codes = packed_matrix(call, 1, outputs, Dim(blocks) * block, bits, inputs);
  const Tensor scales = stored_matrix(call, 2, outputs, blocks);
  Tensor zeros(DType::U8, scales.shape());
  if (!call.optional(3))
    std::fill_n(zeros.data(), zeros.bytes(), static_cast<std::byte>(1 << (bits - 1)));
  else if (is_float(call[3].dtype()))
    zeros = stored_matrix(call, 3, outputs, blocks);
  else
    zeros = packed_matrix(call, 3, outputs, blocks, bits, blocks);

  const Value weights =
      call.builder().add_constant(dequantised_blocks(codes, scales, zeros, 1, block));
  const Value y = matmul(call[0], swap_axes(cast(weights, call[0].dtype()), 0, 1));
  return call.optional(5) ? y + call[5] : y;
}

}  // namespace keel::core::onnx
