// Arithmetic on sizes. What does not fit in 64 bits fits in no memory either.
#pragma once

#include <cstdint>

#include "base/error.h"

namespace keel::core {

[[noreturn]] inline void size_overflow() { fail(Code::OutOfMemory, "a size exceeds 64 bits"); }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) size_overflow();
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) size_overflow();
  return product;
}

// A zero divisor gives 0: it only arises in the index arithmetic of empty tensors.
inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(checked_add(a, b - 1), b); }

inline int64_t round_up(int64_t a, int64_t multiple) {
  return checked_mul(ceil_div(a, multiple), multiple);
}

}  // namespace keel::core
