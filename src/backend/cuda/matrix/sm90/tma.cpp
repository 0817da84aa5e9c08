#include "backend/cuda/matrix/sm90/tma.h"

#include <array>
#include <bit>

namespace keel::core::cuda::sm90 {
namespace {

constexpr size_t kMostAxes = 5;

// A tensor in the types that the driver takes.
struct DriverTensor {
  explicit DriverTensor(const TmaTensor& tensor)
      : type(tensor.dtype == DType::F32   ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32  // Rounds as it loads.
             : size_of(tensor.dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                          : CU_TENSOR_MAP_DATA_TYPE_UINT8),
        data(const_cast<std::byte*>(tensor.data)),
        rank(tensor.shape.size()) {
    for (size_t axis = 0; axis < rank; ++axis) {
      shape[axis] = tensor.shape[axis];
      // An axis of one element may have any stride, but the driver takes only multiples of 16.
      if (axis > 0)
        strides[axis - 1] = shape[axis] == 1 ? 16 : tensor.strides[axis] * size_of(tensor.dtype);
    }
  }

  CUtensorMapDataType type;
  void* data;
  cuuint32_t rank;
  std::array<cuuint64_t, kMostAxes> shape{};
  std::array<cuuint64_t, kMostAxes> strides{};
  std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
};

CUtensorMapSwizzle swizzle_of(int64_t row_bytes) {
  return row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
         : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                           : CU_TENSOR_MAP_SWIZZLE_32B;
}

}  // namespace

kernels::TensorMap tiled_map(const Device& device, const TmaTensor& tensor, const Extents& box) {
  const DriverTensor given(tensor);
  const std::vector<cuuint32_t> sizes(box.begin(), box.end());
  CUtensorMap map{};
  KEEL_CU(device.driver, cuTensorMapEncodeTiled, &map, given.type, given.rank, given.data,
          given.shape.data(), given.strides.data(), sizes.data(), given.steps.data(),
          CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(box[0] * size_of(tensor.dtype)),
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return std::bit_cast<kernels::TensorMap>(map);
}

kernels::TensorMap im2col_map(const Device& device, const TmaTensor& tensor, int64_t channels,
                              int64_t windows, const Im2colAxis& width, const Im2colAxis& height) {
  DriverTensor given(tensor);
  given.steps[1] = width.stride;
  given.steps[2] = height.stride;
  const std::array lower{-width.pad_begin, -height.pad_begin};
  const std::array upper{width.last_window, height.last_window};
  CUtensorMap map{};
  KEEL_CU(device.driver, cuTensorMapEncodeIm2col, &map, given.type, given.rank, given.data,
          given.shape.data(), given.strides.data(), lower.data(), upper.data(), channels, windows,
          given.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
          swizzle_of(channels * size_of(tensor.dtype)), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return std::bit_cast<kernels::TensorMap>(map);
}

}  // namespace keel::core::cuda::sm90
