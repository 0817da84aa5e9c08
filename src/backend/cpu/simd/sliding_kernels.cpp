#include <algorithm>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/sliding_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPositions = kSlidingPositions;

HWY_INLINE void finish(Floats total, const SlidingLine& line, int64_t position, int64_t channel,
                       int64_t lanes) {
  if (line.residual)
    total += load_first(line.residual + position * line.residual_stride + channel, lanes);
  store_first(ramped(total, line.ramp), line.out + position * line.out_stride + channel, lanes);
}

// One vector of channels at up to kPositions neighbouring positions.
template <bool kWeighs>
class Totals {
 public:
  HWY_INLINE Totals(const SlidingLine& line, int64_t channel)
      : line_(line), channel_(channel), lanes_(std::min(kLanes, line.channels - channel)) {
    const Floats start = !kWeighs ? splat(-kInfinity) : line.bias ? load(line.bias, 0) : splat(0);
    KEEL_UNROLLED for (Floats& total : totals_) total = start;
  }

  // Each input is read once. `present` has a bit for each that exists, from `first` on.
  template <int kTaps, int kStep>
  HWY_INLINE void slide(const SlidingLine::Source& source, int64_t first, uint32_t present) {
    Floats weights[kTaps];
    KEEL_UNROLLED for (int tap = 0; tap < kTaps; ++tap) weights[tap] = weight(source, tap);
    const int64_t stride = line_.input_stride;
    int64_t at = first * stride;
    _Pragma("GCC unroll 32") for (int i = 0; i < (kPositions - 1) * kStep + kTaps; ++i) {
      if (HWY_LIKELY(present >> i & 1U)) {
        const Floats x = load(source.inputs, at);
        KEEL_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
          const int position = (i - tap) / kStep;
          if (i >= tap && (i - tap) % kStep == 0 && position < kPositions)
            take(totals_[position], x, weights[tap]);
        }
      }
      at += stride;
    }
  }

  HWY_INLINE void slide_any(const SlidingLine::Source& source, int64_t first, int64_t count) {
    for (int64_t tap = 0; tap < line_.taps; ++tap) {
      const Floats factor = weight(source, tap);
      KEEL_UNROLLED for (int i = 0; i < kPositions; ++i) {
        const int64_t input = i < count ? first + tap * line_.dilation + i * line_.step : -1;
        if (static_cast<uint64_t>(input) < static_cast<uint64_t>(line_.input_size))
          take(totals_[i], load(source.inputs, input * line_.input_stride), factor);
      }
    }
  }

  HWY_INLINE void store(int64_t first, int64_t count) {
    KEEL_UNROLLED for (int i = 0; i < kPositions; ++i) {
      if (i >= count) break;
      finish(totals_[i], line_, first + i, channel_, lanes_);
    }
  }

 private:
  HWY_INLINE Floats load(const float* from, int64_t at) const {
    return load_first(from + channel_ + at, lanes_);
  }

  HWY_INLINE Floats weight(const SlidingLine::Source& source, int64_t tap) const {
    return kWeighs ? load(source.weights, tap * line_.weight_stride) : splat(0);
  }

  static HWY_INLINE void take(Floats& total, Floats x, Floats factor) {
    total = kWeighs ? hn::MulAdd(x, factor, total)
                    : hn::IfThenElse(total == total, at_least(x, total), total);
  }

  const SlidingLine& line_;
  int64_t channel_;
  int64_t lanes_;
  Floats totals_[kPositions];
};

// With no taps, for any window.
template <bool kWeighs, int kTaps, int kStep>
HWY_NOINLINE void slide(const SlidingLine& given) {
  const SlidingLine line = given;
  for (int64_t position = 0; position < line.positions; position += kPositions) {
    const int64_t count = std::min<int64_t>(kPositions, line.positions - position);
    const int64_t first = line.first_input + position * line.step;
    const auto bits_below = [&](int64_t input) {
      return (1U << std::clamp<int64_t>(input - first, 0, (count - 1) * kStep + kTaps)) - 1;
    };
    const uint32_t present = bits_below(line.input_size) & ~bits_below(0);
    for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
      Totals<kWeighs> totals(line, channel);
      for (const SlidingLine::Source& source : line.sources) {
        if constexpr (kTaps > 0)
          totals.template slide<kTaps, kStep>(source, first, present);
        else
          totals.slide_any(source, first, count);
      }
      totals.store(position, count);
    }
  }
}

// The commonest filter, whose weights all stay in registers. Each column of inputs is read once,
// and added to the totals of the windows that it is under.
template <int kStep>
HWY_NOINLINE void weigh_three_by_three(const SlidingLine& given) {
  const SlidingLine line = given;
  for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
    const int64_t lanes = std::min(kLanes, line.channels - channel);
    const float* inputs[3];
    Floats weights[3][3];
    KEEL_UNROLLED for (int y = 0; y < 3; ++y) {
      inputs[y] = line.sources[y].inputs + channel;
      KEEL_UNROLLED for (int x = 0; x < 3; ++x) {
        weights[x][y] =
            load_first(line.sources[y].weights + x * line.weight_stride + channel, lanes);
      }
    }
    const Floats bias = line.bias ? load_first(line.bias + channel, lanes) : splat(0);

    Floats column[3];
    const auto read = [&](int64_t input) HWY_ATTR {
      const bool exists = static_cast<uint64_t>(input) < static_cast<uint64_t>(line.input_size);
      KEEL_UNROLLED for (int y = 0; y < 3; ++y) {
        column[y] = HWY_LIKELY(exists) ? load_first(inputs[y] + input * line.input_stride, lanes)
                                       : splat(0);
      }
    };
    const auto plus_tap = [&](Floats total, int x) HWY_ATTR {
      KEEL_UNROLLED for (int y = 0; y < 3; ++y) total = hn::MulAdd(column[y], weights[x][y], total);
      return total;
    };

    int64_t input = line.first_input;
    Floats after_one = bias;
    Floats after_two = bias;
    const auto advance = [&]() HWY_ATTR {
      after_two = plus_tap(after_one, 1);
      after_one = plus_tap(bias, 0);
    };
    KEEL_UNROLLED for (int i = 0; i < 2; ++i) {
      read(input++);
      advance();
    }
    for (int64_t position = 0; position < line.positions; ++position) {
      read(input++);
      finish(plus_tap(after_two, 2), line, position, channel, lanes);
      advance();
      if (kStep == 1) continue;
      read(input++);
      advance();
    }
  }
}

bool has_window(const SlidingLine& line, int64_t taps, int64_t step) {
  return line.taps == taps && line.step == step && line.dilation == 1;
}

void weigh(const SlidingLine& line) {
  if (line.sources.size() == 3 && has_window(line, 3, 1)) return weigh_three_by_three<1>(line);
  if (line.sources.size() == 3 && has_window(line, 3, 2)) return weigh_three_by_three<2>(line);
  if (has_window(line, 3, 1)) return slide<true, 3, 1>(line);
  if (has_window(line, 3, 2)) return slide<true, 3, 2>(line);
  if (has_window(line, 5, 1)) return slide<true, 5, 1>(line);
  if (has_window(line, 5, 2)) return slide<true, 5, 2>(line);
  if (has_window(line, 7, 1)) return slide<true, 7, 1>(line);
  slide<true, 0, 0>(line);
}

void find_largest(const SlidingLine& line) {
  if (has_window(line, 2, 2)) return slide<false, 2, 2>(line);
  if (has_window(line, 3, 2)) return slide<false, 3, 2>(line);
  slide<false, 0, 0>(line);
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
