// Maps values to unsigned keys that sort in the same order. NaN is the largest, and -0 equals 0.
#pragma once

#include "backend/cuda/kernels/prelude.cuh"

namespace keel::kernels {

INLINE u32 key_of(float x) {
  const u32 bits = __float_as_uint(x == 0 ? 0 : x);
  return x != x ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}
INLINE u64 key_of(double x) {
  const u64 bits = __double_as_longlong(x == 0 ? 0 : x);
  return x != x ? ~0ull : bits >> 63 ? ~bits : bits | 1ull << 63;
}
INLINE u32 key_of(int x) { return x ^ 1u << 31; }
INLINE u32 key_of(u32 x) { return x; }
INLINE u64 key_of(i64 x) { return x ^ 1ull << 63; }
INLINE u64 key_of(u64 x) { return x; }

// The element that belongs first has the smallest key, also with Config::kDescending.
template <class Config>
INLINE auto key_at(const typename Config::Element* x) {
  return Config::kDescending ? ~key_of(Config::load(*x)) : key_of(Config::load(*x));
}

}  // namespace keel::kernels
