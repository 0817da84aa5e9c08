#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/narrowing.h"

namespace keel::core {
namespace {

constexpr std::array<const char*, 17> kNames{
    nullptr, "float32", "uint8",   "int8",   "uint16", "int16", "int32", "int64",   nullptr,
    "bool",  "float16", "float64", "uint32", "uint64", nullptr, nullptr, "bfloat16"};

}  // namespace

std::optional<DType> dtype_from_number(int64_t number) {
  if (number < 0 || number >= std::ssize(kNames) || !kNames[number]) return std::nullopt;
  return static_cast<DType>(number);
}

const char* name_of(DType type) {
  return type == DType::F8 ? "float8" : kNames[static_cast<size_t>(type)];
}

float from_f16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  float value = 0;
  if (magnitude >= 0x7c00)
    value = std::bit_cast<float>(0x7f800000U | magnitude << 13);
  else if (magnitude >= 0x400)
    value = std::bit_cast<float>((magnitude << 13) + (112U << 23));
  else
    value = static_cast<float>(magnitude) * 0x1p-24F;
  return bits & 0x8000 ? -value : value;
}

uint16_t to_f16(float value) { return half_of(std::bit_cast<uint32_t>(value)); }

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_bf16(float value) {
  return std::isnan(value) ? 0x7fc0 : round_off(std::bit_cast<uint32_t>(value), 16);
}

float from_f8(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7fU;
  if (magnitude == 0x7f) return NAN;
  const float value = magnitude >= 8 ? std::bit_cast<float>((magnitude << 20) + (120U << 23))
                                     : static_cast<float>(magnitude) * 0x1p-9F;
  return bits & 0x80 ? -value : value;
}

uint8_t to_f8(float value) {
  if (std::isnan(value)) return 0x7f;
  const uint32_t sign = std::signbit(value) ? 0x80 : 0;
  const float magnitude = std::min(std::fabs(value), kLargestF8);
  if (magnitude < 0x1p-6F) return sign | (std::bit_cast<uint32_t>(magnitude + 0x1p14F) & 0xf);
  return sign | round_off(std::bit_cast<uint32_t>(magnitude) - (120U << 23), 20);
}

}  // namespace keel::core
