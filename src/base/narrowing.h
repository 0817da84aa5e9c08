// Rounding float32 to fewer bits. Nothing here branches, so that a loop of it is vectorised.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace keel::core {

// Drops the low `bits` bits, rounding to nearest and ties to even.
inline uint32_t round_off(uint32_t value, int bits) {
  return (value + (1U << (bits - 1)) - 1 + ((value >> bits) & 1)) >> bits;
}

// From the bits of a float32 to those of a float16.
inline uint16_t half_of(uint32_t single) {
  const auto magnitude = static_cast<int32_t>(single & 0x7fffffff);
  const auto if_at_most = [&](float bound, uint32_t yes, uint32_t no) {
    const uint32_t mask = -static_cast<uint32_t>(magnitude > std::bit_cast<int32_t>(bound));
    return (yes & ~mask) | (no & mask);
  };
  // Floats just above 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds.
  const uint32_t tiny = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ff;
  const uint32_t normal = round_off(magnitude - (112U << 23), 13);
  const uint32_t beyond = if_at_most(INFINITY, 0x7c00, 0x7e00);
  return (single >> 16 & 0x8000) | if_at_most(0x1p-14F, tiny, if_at_most(65520, normal, beyond));
}

}  // namespace keel::core
