// The transforms of Winograd's method. The weights' divisors are left to the last, where they cost
// nothing.
#include <algorithm>
#include <numbers>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPrefetchDistance = 256;

HWY_INLINE Floats plus(Floats x, float factor, Floats y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE Floats minus(Floats x, float factor, Floats y) {
  return hn::NegMulAdd(splat(factor), y, x);
}

// The transforms along one axis.
template <int kTaps>
struct Filter;

template <>
struct Filter<1> {
  static HWY_INLINE void transform_inputs(const Floats (&d)[1], Floats (&to)[1]) { to[0] = d[0]; }
  static HWY_INLINE void transform_taps(const Floats (&g)[1], Floats (&to)[1]) { to[0] = g[0]; }
  static HWY_INLINE void transform_sums(const Floats (&m)[1], Floats (&to)[1]) { to[0] = m[0]; }
};

// At the points 0, ±√½, ±√2 and infinity, which round far less than whole numbers do.
template <>
struct Filter<3> {
  static constexpr float kFar = std::numbers::sqrt2_v<float>;
  static constexpr float kNear = kFar / 2;

  static HWY_INLINE void transform_inputs(const Floats (&d)[6], Floats (&to)[6]) {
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

  static HWY_INLINE void transform_taps(const Floats (&g)[3], Floats (&to)[6]) {
    const Floats near_even = plus(g[0], 0.5F, g[2]);
    const Floats far_even = plus(g[0], 2, g[2]);
    to[0] = g[0];
    to[1] = plus(near_even, kNear, g[1]);
    to[2] = minus(near_even, kNear, g[1]);
    to[3] = plus(far_even, kFar, g[1]);
    to[4] = minus(far_even, kFar, g[1]);
    to[5] = g[2];
  }

  static HWY_INLINE void transform_sums(const Floats (&m)[6], Floats (&to)[4]) {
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
};

// At the points 0, ±½, ±1, ±2 and infinity. It would round too much to be used along two axes.
template <>
struct Filter<5> {
  static constexpr float kPoints[3] = {0.5F, 1, 2};
  static constexpr float kSquares[3] = {0.25F, 1, 4};

  static HWY_INLINE void transform_inputs(const Floats (&d)[8], Floats (&to)[8]) {
    to[0] = plus(d[0] - d[6], 5.25F, d[4] - d[2]);
    KEEL_UNROLLED for (int i = 0; i < 3; ++i) {
      const float s = kSquares[(i + 1) % 3];
      const float t = kSquares[(i + 2) % 3];
      const Floats even = plus(minus(d[6], s + t, d[4]), s * t, d[2]);
      const Floats odd = plus(minus(d[5], s + t, d[3]), s * t, d[1]);
      to[2 * i + 1] = plus(even, kPoints[i], odd);
      to[2 * i + 2] = minus(even, kPoints[i], odd);
    }
    to[7] = plus(d[7] - d[1], 5.25F, d[3] - d[5]);
  }

  static HWY_INLINE void transform_taps(const Floats (&g)[5], Floats (&to)[8]) {
    to[0] = g[0];
    KEEL_UNROLLED for (int i = 0; i < 3; ++i) {
      const Floats even = plus(g[0], kSquares[i], plus(g[2], kSquares[i], g[4]));
      const Floats odd = plus(g[1], kSquares[i], g[3]);
      to[2 * i + 1] = plus(even, kPoints[i], odd);
      to[2 * i + 2] = minus(even, kPoints[i], odd);
    }
    to[7] = g[4];
  }

  static HWY_INLINE void transform_sums(const Floats (&m)[8], Floats (&to)[4]) {
    to[0] = m[0];
    to[1] = to[2] = splat(0);
    to[3] = m[7];
    KEEL_UNROLLED for (int i = 0; i < 3; ++i) {
      const float square = kSquares[i];
      const float divisor =
          2 * square * (square - kSquares[(i + 1) % 3]) * (square - kSquares[(i + 2) % 3]);
      const Floats even = m[2 * i + 1] + m[2 * i + 2];
      const Floats odd = m[2 * i + 1] - m[2 * i + 2];
      to[0] = plus(to[0], 1 / divisor, even);
      to[1] = plus(to[1], kPoints[i] / divisor, odd);
      to[2] = plus(to[2], square / divisor, even);
      to[3] = plus(to[3], square * kPoints[i] / divisor, odd);
    }
  }
};

// Walks through memory. Otherwise the compiler works out every address ahead, on the stack.
template <typename T>
HWY_INLINE T* advance(uintptr_t& address, int64_t elements) {
  const uintptr_t before = address;
  address += elements * sizeof(T);
  asm volatile("" : "+r"(address));
  return reinterpret_cast<T*>(before);
}

HWY_INLINE uintptr_t address_of(const float* data, int64_t offset) {
  return reinterpret_cast<uintptr_t>(data) + offset * sizeof(float);
}

constexpr uint64_t bit_of(int y, int x) { return uint64_t{1} << (8 * y + x); }

// The points are stored a column after another.
template <int kTapsDown, int kTapsAcross>
class Transforms {
 public:
  static void spread_inputs(std::span<const WinogradTile> tiles, WinogradImage from,
                            int64_t channels, Transformed to) {
    constexpr uint64_t kCorners = bit_of(0, 0) | bit_of(kHigh - 1, kWide - 1);
    for (const WinogradTile& tile : tiles) {
      int64_t channel = 0;
      if ((tile.inputs_inside & kCorners) == kCorners)
        for (; channel + kLanes <= channels; channel += kLanes)
          spread_vector<true>(tile, from, channel, kLanes, to);
      for (; channel < channels; channel += kLanes)
        spread_vector<false>(tile, from, channel, std::min(kLanes, channels - channel), to);
      to.data += to.row_pitch;
    }
  }

  static void spread_weights(const float* taps, int64_t tap_pitch, int64_t count, Transformed to) {
    for (int64_t at = 0; at < count; at += kLanes) {
      Floats rows[kTapsDown][kWide];
      uintptr_t next = address_of(taps, at);
      KEEL_UNROLLED for (auto& row : rows) {
        Floats line[kTapsAcross];
        KEEL_UNROLLED for (Floats& each : line) {
          const float* tap = advance<float>(next, tap_pitch);
          // Weights come from far away, and the next ones follow these.
          __builtin_prefetch(tap + kPrefetchDistance, 0, 2);
          each = load_all(tap);
        }
        Across::transform_taps(line, row);
      }
      store_columns(rows, {to.data + at, to.pitch},
                    [](const auto& column, auto& points)
                        KEEL_INLINED { Down::transform_taps(column, points); });
    }
  }

  static bool collect_outputs(std::span<const WinogradTile> tiles, Transformed sums,
                              const WinogradResult& given) {
    const WinogradResult result = given;
    Floats trouble = splat(0);
    for (const WinogradTile& tile : tiles) {
      int64_t channel = 0;
      if (tile.outputs_inside & bit_of(kOutHigh - 1, kOutWide - 1))
        for (; channel + kLanes <= result.channels; channel += kLanes)
          trouble += collect_vector<true>(tile, sums, result, channel);
      for (; channel < result.channels; channel += kLanes)
        trouble += collect_vector<false>(tile, sums, result, channel);
      sums.data += sums.row_pitch;
    }
    return hn::AllTrue(kFloats, trouble == splat(0));
  }

 private:
  using Down = Filter<kTapsDown>;
  using Across = Filter<kTapsAcross>;
  static constexpr int kHigh = winograd_points(kTapsDown);
  static constexpr int kWide = winograd_points(kTapsAcross);
  static constexpr int kOutHigh = winograd_outputs(kTapsDown);
  static constexpr int kOutWide = winograd_outputs(kTapsAcross);

  struct Line {
    Floats (&values)[kOutWide];

    template <typename Visit>
    HWY_INLINE void for_each(const Visit& visit) {
      KEEL_UNROLLED for (int x = 0; x < kOutWide; ++x) visit(values[x], x);
    }
  };

  template <int kRows, typename Transform>
  static HWY_INLINE void store_columns(const Floats (&rows)[kRows][kWide], Transformed to,
                                       const Transform& transform) {
    uintptr_t next = address_of(to.data, 0);
    KEEL_UNROLLED for (int x = 0; x < kWide; ++x) {
      Floats column[kRows];
      Floats points[kHigh];
      KEEL_UNROLLED for (int y = 0; y < kRows; ++y) column[y] = rows[y][x];
      transform(column, points);
      KEEL_UNROLLED for (const Floats& point : points)
          store_all(point, advance<float>(next, to.pitch));
    }
  }

  // One vector of channels. A whole tile lies inside the image and fills the vector.
  template <bool kIsWhole>
  static HWY_INLINE void spread_vector(const WinogradTile& tile, const WinogradImage& from,
                                       int64_t channel, int64_t lanes, Transformed to) {
    Floats rows[kHigh][kWide];
    uintptr_t next_line = address_of(from.data, tile.input + channel);
    uint64_t inside = tile.inputs_inside;
    KEEL_UNROLLED for (auto& row : rows) {
      Floats line[kWide];
      auto next = reinterpret_cast<uintptr_t>(advance<float>(next_line, from.y_stride));
      asm volatile("" : "+r"(inside));
      KEEL_UNROLLED for (int x = 0; x < kWide; ++x) {
        const float* pixel = advance<float>(next, from.x_stride);
        line[x] = kIsWhole                ? load_all(pixel)
                  : inside & bit_of(0, x) ? load_first(pixel, lanes)
                                          : splat(0);
      }
      Across::transform_inputs(line, row);
      inside >>= 8;
    }
    store_columns(rows, {to.data + channel, to.pitch},
                  [](const auto& column, auto& points)
                      KEEL_INLINED { Down::transform_inputs(column, points); });
  }

  // Gives zeros if all the sums are finite.
  template <bool kIsWhole>
  static HWY_INLINE Floats collect_vector(const WinogradTile& tile, Transformed from,
                                          const WinogradResult& result, int64_t channel) {
    const int64_t lanes = std::min(kLanes, result.channels - channel);
    const auto load = [&](const float* at)
                          KEEL_INLINED { return kIsWhole ? load_all(at) : load_first(at, lanes); };
    Floats columns[kWide][kOutHigh];
    uintptr_t next_sum = address_of(from.data, channel);
    KEEL_UNROLLED for (auto& column : columns) {
      Floats sums[kHigh];
      KEEL_UNROLLED for (Floats& sum : sums) sum = load_all(advance<float>(next_sum, from.pitch));
      Down::transform_sums(sums, column);
    }
    const Floats bias = result.bias ? load(result.bias + channel) : splat(0);
    Floats trouble = splat(0);
    KEEL_UNROLLED for (int y = 0; y < kOutHigh; ++y) {
      Floats sums[kWide];
      KEEL_UNROLLED for (int x = 0; x < kWide; ++x) sums[x] = columns[x][y];
      Floats values[kOutWide];
      Across::transform_sums(sums, values);
      Line line{values};
      // Every sum has a part in one of the corners.
      if (y == 0 || y + 1 == kOutHigh) trouble = plus(trouble, 0, values[0] + values[kOutWide - 1]);
      const auto for_each_pixel = [&](const WinogradImage& image, int64_t corner,
                                      const auto& visit) KEEL_INLINED {
        uintptr_t next = address_of(image.data, corner + y * image.y_stride + channel);
        line.for_each([&](Floats& value, int x) KEEL_INLINED {
          float* pixel = advance<float>(next, image.x_stride);
          if (kIsWhole || tile.outputs_inside & bit_of(y, x)) visit(value, pixel);
        });
      };
      line.for_each([&](Floats& value, int) KEEL_INLINED { value += bias; });
      if (result.residual.data)
        for_each_pixel(result.residual, tile.residual,
                       [&](Floats& value, const float* pixel)
                           KEEL_INLINED { value += load(pixel); });
      apply_ramp(result.ramp, line);
      for_each_pixel(result.out, tile.out, [&](Floats value, float* pixel) KEEL_INLINED {
        kIsWhole ? store_all(value, pixel) : store_first(value, pixel, lanes);
      });
    }
    return trouble;
  }
};

template <int kTapsDown, int kTapsAcross, typename Of = Transforms<kTapsDown, kTapsAcross>>
constexpr WinogradTransforms kTransforms{kTapsDown, kTapsAcross, Of::spread_inputs,
                                         Of::spread_weights, Of::collect_outputs};

constexpr WinogradKernels kWinogradKernels{kTransforms<3, 3>, kTransforms<1, 3>, kTransforms<3, 1>,
                                           kTransforms<1, 5>, kTransforms<5, 1>};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const WinogradKernels& winograd_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kWinogradKernels); }

}  // namespace keel::core::cpu
#endif
