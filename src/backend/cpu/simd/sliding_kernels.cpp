#include <algorithm>
#include <limits>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"
#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/sliding_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

// One vector of channels at up to kPositions neighbouring positions.
template <bool kWeighs, int kPositions, bool kIsMasked>
class Totals {
 public:
  // The last vector overlaps the one before, unless it is masked.
  HWY_INLINE Totals(const SlidingLine& line, int64_t channel)
      : line_(line),
        channel_(kIsMasked ? channel : std::min(channel, line.channels - kLanes)),
        lanes_(std::min(kLanes, line.channels - channel)) {
    const Floats start = splat(kWeighs ? 0 : -std::numeric_limits<float>::infinity());
    for_each([&](Floats& total, int) KEEL_INLINED { total = start; });
  }

  template <typename Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    _Pragma("GCC unroll 16") for (int i = 0; i < kPositions; ++i) visit(totals_[i], i);
  }

  // Takes kTaps taps from `first_tap` on, and reads each input once. `present` has a bit for each
  // input that exists, from `first` on.
  template <int kTaps, int kStep, bool kHasAll = false>
  HWY_INLINE void slide(int64_t first_tap, int64_t first, uint32_t present) {
    const uintptr_t stride = line_.input_stride * sizeof(float);
    for (const SlidingLine::Source& source : line_.sources) {
      Floats weights[kTaps];
      KEEL_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
        weights[tap] = weight(source, first_tap + tap);
      }
      uintptr_t at = reinterpret_cast<uintptr_t>(source.inputs + channel_) +
                     line_.input_offset * sizeof(float) + first * stride;
      // These keep the compiler from working out every test and address ahead, on the stack.
      asm volatile("" : "+r"(present));
      _Pragma("GCC unroll 32") for (int i = 0; i < (kPositions - 1) * kStep + kTaps; ++i) {
        if (kHasAll || HWY_LIKELY(present & 1U << i)) {
          const Floats x = load(reinterpret_cast<const float*>(at));
          KEEL_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
            const int position = (i - tap) / kStep;
            if (i >= tap && (i - tap) % kStep == 0 && position < kPositions)
              take(totals_[position], x, weights[tap]);
          }
        }
        at += stride;
        asm volatile("" : "+r"(at));
      }
    }
  }

  HWY_INLINE void slide_any(int64_t first, int64_t count) {
    for (const SlidingLine::Source& source : line_.sources) {
      for (int64_t tap = 0; tap < line_.taps; ++tap) {
        const Floats factor = weight(source, tap);
        for_each([&](Floats& total, int i) KEEL_INLINED {
          const int64_t input = i < count ? first + tap * line_.dilation + i * line_.step : -1;
          if (static_cast<uint64_t>(input) < static_cast<uint64_t>(line_.input_size))
            take(total,
                 load(source.inputs + channel_ + line_.input_offset + input * line_.input_stride),
                 factor);
        });
      }
    }
  }

  HWY_INLINE void finish(int64_t first, int64_t count) {
    if (kWeighs && line_.bias) {
      const Floats bias = load(line_.bias + channel_);
      for_each([&](Floats& total, int) KEEL_INLINED { total += bias; });
    }
    if (kWeighs && line_.residual) {
      const float* residual = line_.residual + first * line_.residual_stride + channel_;
      for_each([&](Floats& total, int i) KEEL_INLINED {
        if (i < count) total += load(residual + i * line_.residual_stride);
      });
    }
    if (kWeighs) apply_ramp(line_.ramp, *this);
    const int64_t stride = line_.out_stride;
    float* out = line_.out + first * stride + channel_;
    _Pragma("GCC unroll 16") for (int i = 0; i < kPositions; ++i) {
      kIsMasked ? store_first(totals_[i], out, lanes_) : store_all(totals_[i], out);
      if (i + 1 == count) break;
      out += stride;
      asm volatile("" : "+r"(out));
    }
  }

 private:
  HWY_INLINE Floats load(const float* from) const {
    return kIsMasked ? load_first(from, lanes_) : load_all(from);
  }

  HWY_INLINE Floats weight(const SlidingLine::Source& source, int64_t tap) const {
    return kWeighs ? load(source.weights + channel_ + tap * line_.weight_stride) : splat(0);
  }

  static HWY_INLINE void take(Floats& total, Floats x, Floats factor) {
    // A total that is NaN stays so, and a mask of ones is a NaN.
    total = kWeighs ? add_in_place(total, x, factor)
                    : hn::Or(at_least(total, x), hn::VecFromMask(kFloats, hn::Not(x == x)));
  }

  const SlidingLine& line_;
  int64_t channel_;
  int64_t lanes_;
  Floats totals_[kPositions];
};

// Calls visit(first position, count) for the tiles of a line. The last two share what is left, so
// that neither waits on too few totals.
template <int kPositions, typename Visit>
HWY_INLINE void for_each_tile(const SlidingLine& line, const Visit& visit) {
  for (int64_t position = 0, count = 0; position < line.positions; position += count) {
    const int64_t left = line.positions - position;
    count = left <= kPositions ? left : left < kPositions + 4 ? left / 2 : kPositions;
    visit(position, count);
  }
}

// A bit for each of `count` inputs from `first` on that exists.
HWY_INLINE uint32_t present_inputs(const SlidingLine& line, int64_t first, int64_t count) {
  const auto bits_below = [&](int64_t input) {
    return (1U << std::clamp<int64_t>(input - first, 0, count)) - 1;
  };
  return bits_below(line.input_size) & ~bits_below(0);
}

// AVX-512's masks cost nothing. Without them, this needs at least a vector of channels.
constexpr bool kHasFreeMasks = kLanes == 16;

template <bool kWeighs, int kTaps, int kStep>
HWY_NOINLINE void slide_common(const SlidingLine& given) {
  // With a register for each weight and one for an input, that makes 16.
  constexpr int kPositions = kWeighs && kStep == 1 ? 15 - kTaps : 8;
  constexpr uint32_t kAll = (1U << ((kPositions - 1) * kStep + kTaps)) - 1;
  const SlidingLine line = given;
  for_each_tile<kPositions>(line, [&](int64_t position, int64_t count) KEEL_INLINED {
    const int64_t first = line.first_input + position * kStep;
    const uint32_t present = present_inputs(line, first, (count - 1) * kStep + kTaps);
    for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
      Totals<kWeighs, kPositions, kHasFreeMasks> totals(line, channel);
      if (present == kAll)
        totals.template slide<kTaps, kStep, true>(0, first, present);
      else
        totals.template slide<kTaps, kStep>(0, first, present);
      totals.finish(position, count);
    }
  });
}

// For any number of taps, three at a time while they last.
template <bool kWeighs, int kStep>
HWY_NOINLINE void slide_in_runs(const SlidingLine& given) {
  constexpr int kPositions = 10;
  constexpr int kRun = 3;
  const SlidingLine line = given;
  for_each_tile<kPositions>(line, [&](int64_t position, int64_t count) KEEL_INLINED {
    const int64_t first = line.first_input + position * kStep;
    const auto present = [&](int64_t tap, int taps) {
      return present_inputs(line, first + tap, (count - 1) * kStep + taps);
    };
    for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
      Totals<kWeighs, kPositions, true> totals(line, channel);
      int64_t tap = 0;
      for (; tap + kRun <= line.taps; tap += kRun)
        totals.template slide<kRun, kStep>(tap, first + tap, present(tap, kRun));
      for (; tap < line.taps; ++tap)
        totals.template slide<1, kStep>(tap, first + tap, present(tap, 1));
      totals.finish(position, count);
    }
  });
}

template <bool kWeighs>
HWY_NOINLINE void slide_any(const SlidingLine& given) {
  constexpr int kPositions = 8;
  const SlidingLine line = given;
  for (int64_t position = 0; position < line.positions; position += kPositions) {
    const int64_t count = std::min<int64_t>(kPositions, line.positions - position);
    for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
      Totals<kWeighs, kPositions, true> totals(line, channel);
      totals.slide_any(line.first_input + position * line.step, count);
      totals.finish(position, count);
    }
  }
}

template <bool kWeighs>
void slide_undilated(const SlidingLine& line) {
  const auto is = [&](int64_t taps, int64_t step) {
    return line.taps == taps && line.step == step && (kHasFreeMasks || line.channels >= kLanes);
  };
  if (is(3, 1)) return slide_common<kWeighs, 3, 1>(line);
  if (is(3, 2)) return slide_common<kWeighs, 3, 2>(line);
  if (is(2, 2)) return slide_common<kWeighs, 2, 2>(line);
  if constexpr (kWeighs) {
    if (is(5, 1)) return slide_common<true, 5, 1>(line);
    if (is(5, 2)) return slide_common<true, 5, 2>(line);
    if (is(7, 1)) return slide_common<true, 7, 1>(line);
    if (is(7, 2)) return slide_common<true, 7, 2>(line);
  }
  if (line.step == 1) return slide_in_runs<kWeighs, 1>(line);
  if (line.step == 2) return slide_in_runs<kWeighs, 2>(line);
  slide_any<kWeighs>(line);
}

// Positions that are a dilation apart form a line of their own.
template <bool kWeighs>
void slide(const SlidingLine& line) {
  const int64_t apart = line.dilation;
  if (apart == 1) return slide_undilated<kWeighs>(line);
  if (line.step > 1 || apart >= line.positions) return slide_any<kWeighs>(line);
  for (int64_t position = 0; position < apart; ++position) {
    const int64_t first = line.first_input + position;
    SlidingLine part = line;
    part.positions = ceil_div(line.positions - position, apart);
    part.first_input = floor_div(first, apart);
    part.input_offset = (first - part.first_input * apart) * line.input_stride;
    part.input_size = part.first_input + ceil_div(line.input_size - first, apart);
    part.dilation = 1;
    part.input_stride *= apart;
    part.out += position * line.out_stride;
    part.out_stride *= apart;
    if (line.residual) part.residual += position * line.residual_stride;
    part.residual_stride *= apart;
    slide_undilated<kWeighs>(part);
  }
}

constexpr SlidingKernels kSlidingKernels{slide<true>, slide<false>};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const SlidingKernels& sliding_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kSlidingKernels); }

}  // namespace keel::core::cpu
#endif
