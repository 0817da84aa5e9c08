// Winograd's F(4x4, 3x3) at the points 0, ±√½, ±√2 and infinity, which round far less than whole
// numbers do. The weights' divisors are left to the last transform, where they cost nothing.
#include <algorithm>
#include <numbers>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

constexpr int kIn = kWinogradInputs;
constexpr int kOut = kWinogradOutputs;
constexpr float kFar = std::numbers::sqrt2_v<float>;
constexpr float kNear = kFar / 2;
constexpr int64_t kPrefetchDistance = 256;

HWY_INLINE Floats plus(Floats x, float factor, Floats y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE Floats minus(Floats x, float factor, Floats y) {
  return hn::NegMulAdd(splat(factor), y, x);
}

HWY_INLINE void transform_inputs(const Floats (&d)[kIn], Floats (&to)[kIn]) {
  const Floats near_even = minus(d[4], 2, d[2]);
  const Floats near_odd = minus(d[3], 2, d[1]);
  const Floats far_even = minus(d[4], 0.5F, d[2]);
  const Floats far_odd = minus(d[3], 0.5F, d[1]);
  to[0] = minus(d[0] + d[4], 2.5F, d[2]);
  to[1] = plus(near_even, kNear, near_odd);
  to[2] = minus(near_even, kNear, near_odd);
  to[3] = plus(far_even, kFar, far_odd);
  to[4] = minus(far_even, kFar, far_odd);
  to[5] = minus(d[1] + d[5], 2.5F, d[3]);
}

HWY_INLINE void transform_taps(Floats first, Floats middle, Floats last, Floats (&to)[kIn]) {
  const Floats near_even = plus(first, 0.5F, last);
  const Floats far_even = plus(first, 2, last);
  to[0] = first;
  to[1] = plus(near_even, kNear, middle);
  to[2] = minus(near_even, kNear, middle);
  to[3] = plus(far_even, kFar, middle);
  to[4] = minus(far_even, kFar, middle);
  to[5] = last;
}

HWY_INLINE void transform_sums(const Floats (&m)[kIn], Floats (&to)[kOut]) {
  constexpr float kOfNear = -2.0F / 3;
  constexpr float kOfFar = 1.0F / 6;
  const Floats near_even = m[1] + m[2];
  const Floats near_odd = m[1] - m[2];
  const Floats far_even = m[3] + m[4];
  const Floats far_odd = m[3] - m[4];
  to[0] = plus(plus(m[0], kOfNear, near_even), kOfFar, far_even);
  to[1] = plus(near_odd * splat(kOfNear * kNear), kOfFar * kFar, far_odd);
  to[2] = (far_even - near_even) * splat(1.0F / 3);
  to[3] = plus(plus(m[5], kOfNear * kNear / 2, near_odd), kOfFar * kFar * 2, far_odd);
}

// One vector of channels. A whole tile lies inside the image and fills the vector.
template <bool kWhole>
HWY_INLINE void spread_vector(const WinogradTile& tile, int64_t channel, Transformed to) {
  const int64_t lanes = std::min(kLanes, tile.channels - channel);
  Floats columns[kIn][kIn];
  KEEL_UNROLLED for (int y = 0; y < kIn; ++y) {
    Floats line[kIn];
    KEEL_UNROLLED for (int x = 0; x < kIn; ++x) {
      const int64_t at = tile.corner + y * tile.y_stride + x * tile.x_stride + channel;
      if (kWhole)
        line[x] = load_all(tile.image + at);
      else
        line[x] = tile.has(y, x) ? load_first(tile.image + at, lanes) : splat(0);
    }
    transform_inputs(line, columns[y]);
  }
  KEEL_UNROLLED for (int x = 0; x < kIn; ++x) {
    Floats result[kIn];
    transform_inputs(
        {columns[0][x], columns[1][x], columns[2][x], columns[3][x], columns[4][x], columns[5][x]},
        result);
    KEEL_UNROLLED for (const Floats& each : result) {
      store_all(each, to.data + channel);
      to.data += to.pitch;
    }
  }
}

void spread_inputs(const WinogradTile& given, Transformed to) {
  const WinogradTile tile = given;
  int64_t channel = 0;
  if (tile.has(0, 0) && tile.has(kIn - 1, kIn - 1))
    for (; channel + kLanes <= tile.channels; channel += kLanes)
      spread_vector<true>(tile, channel, to);
  for (; channel < tile.channels; channel += kLanes) spread_vector<false>(tile, channel, to);
}

void spread_weights(const float* taps, int64_t tap_pitch, int64_t count, Transformed to) {
  for (int64_t at = 0; at < count; at += kLanes) {
    const auto tap = [&](int which) { return taps + which * tap_pitch + at; };
    // Weights come from far away, and the next ones follow these.
    for (int which = 0; which < 9; ++which)
      __builtin_prefetch(tap(which) + kPrefetchDistance, 0, 2);
    Floats rows[3][kIn];
    KEEL_UNROLLED for (int y = 0; y < 3; ++y) {
      transform_taps(load_all(tap(3 * y)), load_all(tap(3 * y + 1)), load_all(tap(3 * y + 2)),
                     rows[y]);
    }
    float* next = to.data + at;
    KEEL_UNROLLED for (int x = 0; x < kIn; ++x) {
      Floats result[kIn];
      transform_taps(rows[0][x], rows[1][x], rows[2][x], result);
      KEEL_UNROLLED for (const Floats& each : result) {
        store_all(each, next);
        next += to.pitch;
      }
    }
  }
}

// Gives zeros if all the sums are finite.
template <bool kWhole>
HWY_INLINE Floats collect_vector(Transformed from, const WinogradResult& result, int64_t channel) {
  const WinogradTile& tile = result.tile;
  const int64_t lanes = kWhole ? kLanes : std::min(kLanes, tile.channels - channel);
  const auto load = [&](const float* at) HWY_ATTR {
    return kWhole ? load_all(at + channel) : load_first(at + channel, lanes);
  };
  Floats columns[kIn][kOut];
  KEEL_UNROLLED for (auto& column : columns) {
    Floats sums[kIn];
    KEEL_UNROLLED for (Floats& each : sums) {
      each = load_all(from.data + channel);
      from.data += from.pitch;
    }
    transform_sums(sums, column);
  }
  const Floats bias = result.bias ? load(result.bias) : splat(0);
  Floats trouble = splat(0);
  KEEL_UNROLLED for (int y = 0; y < kOut; ++y) {
    Floats line[kOut];
    transform_sums(
        {columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y], columns[5][y]},
        line);
    // Every sum has a part in one of the corners.
    if (y == 0 || y == kOut - 1) trouble = plus(trouble, 0, line[0] + line[kOut - 1]);
    KEEL_UNROLLED for (int x = 0; x < kOut; ++x) {
      if (!kWhole && !tile.has(y, x)) continue;
      Floats value = line[x] + bias;
      if (result.residual)
        value +=
            load(result.residual + y * result.residual_y_stride + x * result.residual_x_stride);
      value = ramped(value, result.ramp);
      float* to = tile.image + tile.corner + y * tile.y_stride + x * tile.x_stride + channel;
      if (kWhole)
        store_all(value, to);
      else
        store_first(value, to, lanes);
    }
  }
  return trouble;
}

bool collect_outputs(Transformed from, const WinogradResult& given) {
  const WinogradResult result = given;
  Floats trouble = splat(0);
  int64_t channel = 0;
  if (result.tile.has(kOut - 1, kOut - 1))
    for (; channel + kLanes <= result.tile.channels; channel += kLanes)
      trouble += collect_vector<true>(from, result, channel);
  for (; channel < result.tile.channels; channel += kLanes)
    trouble += collect_vector<false>(from, result, channel);
  return hn::AllTrue(kFloats, trouble == splat(0));
}

constexpr WinogradKernels kWinogradKernels{spread_inputs, spread_weights, collect_outputs};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const WinogradKernels& winograd_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kWinogradKernels); }

}  // namespace keel::core::cpu
#endif
