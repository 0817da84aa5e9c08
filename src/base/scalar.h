#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"

namespace keel::core {

// One element, whose type is known from context: any float as a double, any integer or bool as
// 64 bits. All zero bits are zero in every type.
class Scalar {
 public:
  Scalar() = default;
  static Scalar of_real(double value) { return Scalar(std::bit_cast<int64_t>(value)); }
  static Scalar of_integer(int64_t value) { return Scalar(value); }

  double real() const { return std::bit_cast<double>(bits_); }
  int64_t integer() const { return bits_; }
  bool operator==(const Scalar&) const = default;

 private:
  explicit Scalar(int64_t bits) : bits_(bits) {}
  int64_t bits_ = 0;
};

// Floats round to nearest. Integers wrap. A float becomes an integer by truncation, saturating at
// 64 bits before it wraps, and NaN becomes 0.
Scalar convert(Scalar value, DType from, DType to);

inline double to_real(Scalar value, DType type) {
  return is_float(type) ? value.real() : convert(value, type, DType::F64).real();
}

inline Scalar from_real(double value, DType type) {
  return convert(Scalar::of_real(value), DType::F64, type);
}

// Element `offset` of an array, which need not be aligned.
Scalar load(const void* data, DType type, int64_t offset);
void store(void* data, DType type, int64_t offset, Scalar value);

}  // namespace keel::core
