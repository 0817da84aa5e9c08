#include "import/onnx/operators/packed_weights.h"

#include <algorithm>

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

// The weights [N, K] are one row of codes, with the earlier of two in the high half of a byte.
Results matmul_bnb4(const Call& call) {
  // The values of bitsandbytes' FP4 and NF4.
  constexpr float kLevels[2][16] = {
      {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, 0, -1.0F / 192, -2.0F / 3, -1,
       -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
      {-1, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.0910500363F,
       0, 0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F, 0.440709829F, 0.562617004F,
       0.722956836F, 1}};
  const Shape shape{call.integer("N"), call.integer("K")};
  const int64_t block = call.integer("block_size");
  if (std::min({shape[0].constant(), shape[1].constant(), block}) < 1)
    fail(Code::InvalidModel, "K, N and block_size must be positive");
  const int64_t count = product(shape).constant();
  const Dim room = ceil_div(count, 2) * 2;
  const Tensor codes = packed_matrix(call, 1, 1, room, 4, room.constant());
  const Tensor scales = stored_matrix(call, 2, 1, (count - 1) / block + 1);
  const float* levels = kLevels[call.flag("quant_type")];
  const Tensor unscaled(DType::F32, {1, count});
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<float*>(unscaled.data())[i] = levels[static_cast<size_t>(codes.data()[i ^ 1])];

  const Value all = call.builder().add_constant(
      dequantised_blocks(unscaled, scales, Tensor(DType::U8, scales.shape()), 1, block));
  const Value weights = cast(reshape(all, shape), call[0].dtype());
  return matmul(call[0], call.flag("transB", true) ? swap_axes(weights, 0, 1) : weights);
}

}  // namespace keel::core::onnx
