#include "base/scalar.h"

#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>

namespace keel::core {
namespace {

using enum DType;

double round_to(double value, DType type) {
  if (type == F64) return value;
  const auto single = static_cast<float>(value);
  if (type == F16) return from_f16(to_f16(single));
  if (type == F8) return from_f8(to_f8(single));
  return type == BF16 ? from_bf16(to_bf16(single)) : single;
}

int64_t wrap_to(int64_t value, DType type) {
  if (type == Bool) return value != 0;
  const int64_t spare = 64 - 8 * size_of(type);
  const uint64_t top = static_cast<uint64_t>(value) << spare;
  return is_signed_integer(type) ? static_cast<int64_t>(top) >> spare
                                 : static_cast<int64_t>(top >> spare);
}

int64_t truncate(double value, DType type) {
  if (type == Bool) return value != 0;
  if (std::isnan(value)) return 0;
  if (type == U64 && value >= 0x1p63)
    return value >= 0x1p64 ? -1 : static_cast<int64_t>(static_cast<uint64_t>(value));
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return value < -0x1p63 ? std::numeric_limits<int64_t>::min() : static_cast<int64_t>(value);
}

template <typename T>
T read(const void* data, int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + offset * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <typename T>
void write(void* data, int64_t offset, T value) {
  std::memcpy(static_cast<std::byte*>(data) + offset * int64_t{sizeof(T)}, &value, sizeof(T));
}

}  // namespace

Scalar convert(Scalar value, DType from, DType to) {
  if (!is_float(to))
    return Scalar::of_integer(
        wrap_to(is_float(from) ? truncate(value.real(), to) : value.integer(), to));
  double real = value.real();
  if (from == U64)
    real = static_cast<double>(static_cast<uint64_t>(value.integer()));
  else if (!is_float(from))
    real = static_cast<double>(value.integer());
  return Scalar::of_real(round_to(real, to));
}

Scalar load(const void* data, DType type, int64_t offset) {
  switch (type) {
    case F32: return Scalar::of_real(read<float>(data, offset));
    case F64: return Scalar::of_real(read<double>(data, offset));
    case F16: return Scalar::of_real(from_f16(read<uint16_t>(data, offset)));
    case BF16: return Scalar::of_real(from_bf16(read<uint16_t>(data, offset)));
    case F8: return Scalar::of_real(from_f8(read<uint8_t>(data, offset)));
    case Bool:
    case U8:
    case I8: return Scalar::of_integer(wrap_to(read<uint8_t>(data, offset), type));
    case U16:
    case I16: return Scalar::of_integer(wrap_to(read<uint16_t>(data, offset), type));
    case U32:
    case I32: return Scalar::of_integer(wrap_to(read<uint32_t>(data, offset), type));
    default: return Scalar::of_integer(read<int64_t>(data, offset));
  }
}

void store(void* data, DType type, int64_t offset, Scalar value) {
  if (type == F32)
    write(data, offset, static_cast<float>(value.real()));
  else if (type == F16)
    write(data, offset, to_f16(static_cast<float>(value.real())));
  else if (type == BF16)
    write(data, offset, to_bf16(static_cast<float>(value.real())));
  else if (type == F8)
    write(data, offset, to_f8(static_cast<float>(value.real())));
  else if (size_of(type) == 1)
    write(data, offset, static_cast<uint8_t>(value.integer()));
  else if (size_of(type) == 2)
    write(data, offset, static_cast<uint16_t>(value.integer()));
  else if (size_of(type) == 4)
    write(data, offset, static_cast<uint32_t>(value.integer()));
  else
    write(data, offset, value.integer());
}

}  // namespace keel::core
