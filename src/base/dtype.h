#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace keel::core {

// Numbered as keel_dtype and as ONNX's TensorProto.DataType.
enum class DType : uint8_t {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  F8 = 17,  // E4M3FN. Only the passes make it: no model, file or caller may name it.
};

std::optional<DType> dtype_from_number(int64_t number);
const char* name_of(DType type);
inline std::string to_string(DType type) { return name_of(type); }

constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }

constexpr bool is_float(DType type) {
  return is_half(type) || type == DType::F8 || type == DType::F32 || type == DType::F64;
}

constexpr bool is_signed_integer(DType type) {
  return type == DType::I8 || type == DType::I16 || type == DType::I32 || type == DType::I64;
}

// The types that quantised tensors have.
constexpr bool is_eight_bit(DType type) {
  return type == DType::I8 || type == DType::U8 || type == DType::F8;
}

// Narrow floats are storage: arithmetic on them is done in float32.
constexpr bool is_narrow_float(DType type) { return is_half(type) || type == DType::F8; }
constexpr DType compute_type(DType type) { return is_narrow_float(type) ? DType::F32 : type; }

constexpr int64_t size_of(DType type) {
  using enum DType;
  if (is_eight_bit(type) || type == Bool) return 1;
  if (type == U16 || type == I16 || is_half(type)) return 2;
  return type == U32 || type == I32 || type == F32 ? 4 : 8;
}

// Narrowing rounds to nearest, ties to even.
float from_f16(uint16_t bits);
uint16_t to_f16(float value);
float from_bf16(uint16_t bits);
uint16_t to_bf16(float value);
// F8 has no infinity: what is too large saturates.
constexpr float kLargestF8 = 448;
float from_f8(uint8_t bits);
uint8_t to_f8(float value);

}  // namespace keel::core
