#include "backend/cuda/hopper/parts.h"

#include <array>

namespace keel::core::cuda::hopper {
namespace {

constexpr size_t kMostAxes = 5;

struct Described {
  explicit Described(const Source& source)
      : type(source.dtype == DType::F32   ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32  // Which rounds.
             : size_of(source.dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                          : CU_TENSOR_MAP_DATA_TYPE_UINT8),
        data(const_cast<std::byte*>(source.data)),
        rank(source.shape.size()) {
    for (size_t axis = 0; axis < rank; ++axis) {
      shape[axis] = source.shape[axis];
      // An axis of one element may have any stride, but the driver takes only multiples of 16.
      if (axis > 0)
        strides[axis - 1] = shape[axis] == 1 ? 16 : source.strides[axis] * size_of(source.dtype);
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

const char* operand_type(DType dtype) {
  switch (dtype) {
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    case DType::F32: return "tf32";
    case DType::I8: return "s8";
    case DType::U8: return "u8";
    default: return "e4m3";
  }
}

}  // namespace

bool is_aligned(const Piece& piece, size_t inner, DType dtype) {
  const int64_t multiple = 16 / size_of(dtype);
  for (size_t axis = 0; axis < piece.shape.size(); ++axis) {
    const int64_t stride = piece.strides[axis];
    const bool fits = axis == inner ? stride == 1 : stride > 0 && stride % multiple == 0;
    if (piece.shape[axis] > 1 && !fits) return false;
  }
  return piece.offset % multiple == 0;
}

CUtensorMap map_of_boxes(const Device& device, const Source& source, const Extents& box) {
  const Described tensor(source);
  const std::vector<cuuint32_t> sizes(box.begin(), box.end());
  CUtensorMap map{};
  KEEL_CU(device.driver, cuTensorMapEncodeTiled, &map, tensor.type, tensor.rank, tensor.data,
          tensor.shape.data(), tensor.strides.data(), sizes.data(), tensor.steps.data(),
          CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(box[0] * size_of(source.dtype)),
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

CUtensorMap map_of_windows(const Device& device, const Source& source, int64_t channels,
                           int64_t windows, const Sweep& across, const Sweep& down) {
  Described tensor(source);
  tensor.steps[1] = across.stride;
  tensor.steps[2] = down.stride;
  const std::array lower{-across.before, -down.before};
  const std::array upper{across.beyond, down.beyond};
  CUtensorMap map{};
  KEEL_CU(device.driver, cuTensorMapEncodeIm2col, &map, tensor.type, tensor.rank, tensor.data,
          tensor.shape.data(), tensor.strides.data(), lower.data(), upper.data(), channels, windows,
          tensor.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
          swizzle_of(channels * size_of(source.dtype)), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

std::string multiply_function(DType first, DType second, int64_t columns, bool from_registers) {
  const bool is_integer = !is_float(first);
  const int64_t count = columns / 2;
  std::vector<std::string> places;
  std::vector<std::string> sums;
  for (int64_t i = 0; i < count; ++i) {
    places.push_back(format("%{}", i));
    sums.push_back(format("\"+{}\"(sums[{}])", is_integer ? 'r' : 'f', i));
  }
  const std::string instruction =
      format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}", columns, 32 / size_of(first),
             is_integer ? "s32" : "f32", operand_type(first), operand_type(second), join(places));
  const std::string head =
      format("INLINE void multiply({} (&sums)[{}]", is_integer ? "int" : "float", count);
  if (from_registers)
    return format(
        "{}, const u32* a, u64 b) {{\n  asm volatile(\"{}, {{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, "
        "1;\"\n: {}\n: \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b));\n}}\n",
        head, instruction, count, count + 1, count + 2, count + 3, count + 4, join(sums));
  const char* options = is_integer ? "" : size_of(first) == 2 ? ", 1, 1, 0, 0" : ", 1, 1";
  return format(
      "{}, u64 a, u64 b, bool keep) {{\n  asm volatile(\"{{ .reg .pred p; setp.ne.u32 p, %{}, 0; "
      "{}, %{}, %{}, p{}; }}\"\n: {}\n: \"l\"(a), \"l\"(b), \"r\"((u32)keep));\n}}\n",
      head, count + 2, instruction, count, count + 1, options, join(sums));
}

void Arguments::add(const std::string& declaration, uint64_t word) {
  declarations += ", " + declaration;
  words.push_back(word);
}

void Arguments::add_numbers(const char* type,
                            std::initializer_list<std::pair<const char*, int64_t>> all) {
  for (const auto& [name, value] : all) add(format("{} {}", type, name), value);
}

std::string constants(std::initializer_list<std::pair<const char*, int64_t>> all) {
  std::string text;
  for (const auto& [name, value] : all) text += format("constexpr int {} = {};\n", name, value);
  return text;
}

}  // namespace keel::core::cuda::hopper
