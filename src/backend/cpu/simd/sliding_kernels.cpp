#include <algorithm>
#include <limits>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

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
    const Floats start = !kWeighs    ? splat(-std::numeric_limits<float>::infinity())
                         : line.bias ? load(line.bias + channel_)
                                     : splat(0);
    for_each([&](Floats& total, int) KEEL_INLINED { total = start; });
  }

  template <typename Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    _Pragma("GCC unroll 16") for (int i = 0; i < kPositions; ++i) visit(totals_[i], i);
  }

  // Each input is read once. `present` has a bit for each that exists, from `first` on.
  template <int kTaps, int kStep, bool kHasAll>
  HWY_INLINE void slide(int64_t first, uint32_t present) {
    const int64_t stride = line_.input_stride * sizeof(float);
    for (const SlidingLine::Source& source : line_.sources) {
      Floats weights[kTaps];
      KEEL_UNROLLED for (int tap = 0; tap < kTaps; ++tap) weights[tap] = weight(source, tap);
      uintptr_t at = reinterpret_cast<uintptr_t>(source.inputs + channel_) + first * stride;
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
            take(total, load(source.inputs + channel_ + input * line_.input_stride), factor);
        });
      }
    }
  }

  HWY_INLINE void finish(int64_t first, int64_t count) {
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
    total = kWeighs ? add_in_place(total, x, factor)
                    : hn::IfThenElse(total == total, at_least(x, total), total);
  }

  const SlidingLine& line_;
  int64_t channel_;
  int64_t lanes_;
  Floats totals_[kPositions];
};

// AVX-512's masks cost nothing. Without them, only `slide_any` takes less than a vector of
// channels.
constexpr bool kHasFreeMasks = kLanes == 16;

template <bool kWeighs, int kTaps, int kStep>
HWY_NOINLINE void slide(const SlidingLine& given) {
  // With a register for each weight and one for an input, that makes 16.
  constexpr int kPositions = kWeighs && kStep == 1 ? 15 - kTaps : 8;
  constexpr int kInputs = (kPositions - 1) * kStep + kTaps;
  const SlidingLine line = given;
  for (int64_t position = 0, count = 0; position < line.positions; position += count) {
    // The last two tiles share what is left, so that neither waits on too few totals.
    const int64_t left = line.positions - position;
    count = left <= kPositions ? left : left < kPositions + 4 ? left / 2 : kPositions;
    const int64_t first = line.first_input + position * kStep;
    const auto bits_below = [&](int64_t input) {
      return (1U << std::clamp<int64_t>(input - first, 0, (count - 1) * kStep + kTaps)) - 1;
    };
    const uint32_t present = bits_below(line.input_size) & ~bits_below(0);
    for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
      Totals<kWeighs, kPositions, kHasFreeMasks> totals(line, channel);
      if (present == (1U << kInputs) - 1)
        totals.template slide<kTaps, kStep, true>(first, present);
      else
        totals.template slide<kTaps, kStep, false>(first, present);
      totals.finish(position, count);
    }
  }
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

bool has_window(const SlidingLine& line, int64_t taps, int64_t step) {
  return line.taps == taps && line.step == step && line.dilation == 1 &&
         (kHasFreeMasks || line.channels >= kLanes);
}

void weigh(const SlidingLine& line) {
  if (has_window(line, 3, 1)) return slide<true, 3, 1>(line);
  if (has_window(line, 3, 2)) return slide<true, 3, 2>(line);
  if (has_window(line, 5, 1)) return slide<true, 5, 1>(line);
  if (has_window(line, 5, 2)) return slide<true, 5, 2>(line);
  if (has_window(line, 7, 1)) return slide<true, 7, 1>(line);
  slide_any<true>(line);
}

void find_largest(const SlidingLine& line) {
  if (has_window(line, 2, 2)) return slide<false, 2, 2>(line);
  if (has_window(line, 3, 2)) return slide<false, 3, 2>(line);
  slide_any<false>(line);
}

constexpr SlidingKernels kSlidingKernels{weigh, find_largest};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const SlidingKernels& sliding_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kSlidingKernels); }

}  // namespace keel::core::cpu
#endif
