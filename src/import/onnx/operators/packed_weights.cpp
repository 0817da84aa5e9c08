#include "import/onnx/operators/packed_weights.h"

#include <algorithm>

#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/matrix.h"

namespace keel::core::onnx {
namespace {

Tensor stored(Value x) {
  x = x.builder().materialized(x);
  if (!x.constant()) fail(Code::Unsupported, "quantised weights that are not constants");
  return *x.constant();
}

// Input `which`, which must have as many elements as a matrix of that shape.
Tensor stored_matrix(const Call& call, size_t which, const Dim& rows, const Dim& columns) {
  return stored(reshape(call[which], {rows, columns}));
}

Tensor packed_matrix(const Call& call, size_t which, int64_t rows, const Dim& room, int bits,
                     int64_t count) {
  if (call[which].dtype() != DType::U8)
    fail(Code::InvalidModel, "packed weights must be uint8, not {}", call[which].dtype());
  return unpacked(stored_matrix(call, which, rows, ceil_div(room * bits, 8)), bits, count);
}

// The zero points of unsigned codes that have none.
Tensor middle_codes(const Extents& shape, int bits) {
  Tensor zeros(DType::U8, shape);
  std::fill_n(zeros.data(), zeros.bytes(), static_cast<std::byte>(1 << (bits - 1)));
  return zeros;
}

// A matrix with a column for each block, as one with a column for each of the first `count`
// `blocks`.
Tensor columns_of_blocks(const Tensor& matrix, const Tensor& blocks, int64_t count) {
  const int64_t width = matrix.shape()[1];
  if (blocks.dtype() != DType::I32 || blocks.count() < count)
    fail(Code::InvalidModel, "g_idx must have {} int32 elements", count);
  Tensor result(matrix.dtype(), {matrix.shape()[0], count});
  for (int64_t column = 0; column < count; ++column) {
    const int64_t block = blocks.get(column).integer();
    if (block < 0 || block >= width)
      fail(Code::InvalidModel, "g_idx names block {}, but there are {}", block, width);
    for (int64_t row = 0; row < matrix.shape()[0]; ++row)
      result.set(row * count + column, matrix.get(row * width + block));
  }
  return result;
}

// Input `which`, whose last axis is packed, as fields of that shape.
Tensor packed_tensor(const Call& call, size_t which, Extents shape, int bits) {
  const int64_t count = shape.back();
  const int64_t rows = element_count(Extents(shape.begin(), shape.end() - 1));
  return packed_matrix(call, which, rows, count, bits, count).reshaped(std::move(shape));
}

// The table of a GatherBlockQuantized. Plain uint8 holds fields of `bits` along its last axis.
Tensor dequantised_table(const Call& call) {
  const bool is_packed = !call.item(0).narrow;
  const int64_t given_bits = is_packed ? call.integer("bits", 4) : 8;
  if (given_bits != 2 && given_bits != 4 && given_bits != 8)
    fail(Code::InvalidModel, "bits must be 2, 4 or 8");
  const auto bits = static_cast<int>(given_bits);
  const size_t axis = to_axis(call.integer("quantize_axis", 1), call[0].rank());
  Extents shape = stored(call[0]).shape();
  shape.back() *= 8 / bits;
  const Tensor codes = is_packed ? packed_tensor(call, 0, shape, bits) : stored(call[0]);

  int64_t block = call.integer("block_size", 128);
  if (block < 0) fail(Code::InvalidModel, "block_size must not be negative");
  if (block == 0) block = std::max<int64_t>(shape[axis], 1);
  shape[axis] = shape[axis] / block + (shape[axis] % block != 0);
  const Tensor scales = stored(broadcast_to(call[2], to_shape(shape)));
  Tensor zeros = is_packed ? middle_codes(shape, bits) : Tensor(DType::U8, shape);
  if (call.optional(3))
    zeros = is_packed ? packed_tensor(call, 3, shape, bits)
                      : stored(broadcast_to(call[3], to_shape(shape)));
  return dequantised_blocks(codes, scales, zeros, axis, block);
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
// `g_idx` names the block whose scale and zero point each of the K inputs has.
Results matmul_n_bits(const Call& call) {
  const int64_t inputs = call.integer("K");
  const int64_t outputs = call.integer("N");
  const int64_t block = call.integer("block_size");
  const int64_t given_bits = call.integer("bits", 4);
  if (inputs < 1 || outputs < 1 || block < 1 || given_bits < 1 || given_bits > 8)
    fail(Code::InvalidModel, "K, N and block_size must be positive, and bits from 1 to 8");
  if (call.integer("weight_prepacked", 0) != 0)
    fail(Code::Unsupported, "weights that are reordered for one device");
  const auto bits = static_cast<int>(given_bits);
  const int64_t blocks = (inputs - 1) / block + 1;

  const Tensor codes = packed_matrix(call, 1, outputs, Dim(blocks) * block, bits, inputs);
  Tensor scales = stored_matrix(call, 2, outputs, blocks);
  Tensor zeros = middle_codes(scales.shape(), bits);
  if (call.optional(3))
    zeros = is_float(call[3].dtype()) ? stored_matrix(call, 3, outputs, blocks)
                                      : packed_matrix(call, 3, outputs, blocks, bits, blocks);
  if (call.optional(4))
    for (Tensor* each : {&scales, &zeros})
      *each = columns_of_blocks(*each, stored(call[4]), inputs);

  const Value weights = call.builder().add_constant(
      dequantised_blocks(codes, scales, zeros, 1, call.optional(4) ? 1 : block));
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

// An index outside the table gives zeros.
Results gather_block_quantized(const Call& call) {
  const Value table = cast(call.builder().add_constant(dequantised_table(call)), call[2].dtype());
  const size_t axis = to_axis(call.integer("gather_axis", 0), table.rank());
  const Dim length = table.shape()[axis];
  const auto position = [&](const Expr& at) {
    const Expr end = index_value(length);
    return select((at < index_value(-length)) | (at >= end), end, select(at < 0, at + end, at));
  };
  return take(pad_to(table, axis, length + 1), axis, map(position, cast(call[1], DType::I64)));
}

}  // namespace keel::core::onnx
