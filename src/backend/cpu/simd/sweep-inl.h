// Makes a MapKernel of a function of vectors. Included once for each Highway target.
#if defined(KEEL_SIMD_SWEEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_SWEEP_INL_H
#undef KEEL_SIMD_SWEEP_INL_H
#else
#define KEEL_SIMD_SWEEP_INL_H
#endif

#include <cstring>
#include <type_traits>
#include <utility>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

// A vector's lanes are 32 bits wide, whatever they hold. Bytes become int32, and halves float32.
template <typename T>
constexpr hn::Rebind<T, hn::ScalableTag<float>> kNarrow;

template <typename T>
HWY_INLINE Floats read_lanes(const T* from) {
  if constexpr (std::is_same_v<T, float>)
    return load_all(from);
  else if constexpr (sizeof(T) == 1)
    return from_bits(hn::PromoteTo(kInts, hn::LoadU(kNarrow<T>, from)));
  else
    return hn::PromoteTo(kFloats, hn::LoadU(kNarrow<T>, from));
}

HWY_INLINE auto low_bytes(Floats x) {
#if HWY_MAJOR >= 1
  return hn::TruncateTo(kNarrow<uint8_t>, hn::BitCast(hn::ScalableTag<uint32_t>(), x));
#else
  return hn::DemoteTo(kNarrow<uint8_t>, bits_of(x) & hn::Set(kInts, 255));
#endif
}

template <typename T>
HWY_INLINE void write_lanes(Floats x, T* to) {
  if constexpr (std::is_same_v<T, float>)
    store_all(x, to);
  else if constexpr (sizeof(T) == 1)
    hn::StoreU(low_bytes(x), kNarrow<T>, to);
  else
    hn::StoreU(hn::DemoteTo(kNarrow<T>, x), kNarrow<T>, to);
}

// Less than a vector, in pieces whose sizes the compiler knows. It would call memcpy otherwise.
template <typename T>
HWY_INLINE void copy_few(T* to, const T* from, int64_t count) {
  KEEL_UNROLLED for (int64_t piece = kLanes / 2; piece > 0; piece /= 2) {
    const int64_t done = count & -2 * piece & (kLanes - 1);
    if (count & piece) std::memcpy(to + done, from + done, piece * sizeof(T));
  }
}

template <typename T>
HWY_INLINE Floats read_lanes(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return load_first(from, count);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  } else if constexpr (sizeof(T) == 1) {
    const hn::Vec<decltype(kNarrow<T>)> bytes{
        _mm_maskz_loadu_epi8(hn::FirstN(kFloats, count).raw, from)};
    return from_bits(hn::PromoteTo(kInts, bytes));
#endif
  } else {
    T padded[kLanes] = {};
    copy_few(padded, from, count);
    return read_lanes(padded);
  }
}

template <typename T>
HWY_INLINE void write_lanes(Floats x, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    store_first(x, to, count);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  } else if constexpr (sizeof(T) == 1) {
    _mm512_mask_cvtepi32_storeu_epi8(to, hn::FirstN(kFloats, count).raw, bits_of(x).raw);
#endif
  } else {
    T padded[kLanes];
    write_lanes(x, padded);
    copy_few(to, padded, count);
  }
}

template <typename T>
HWY_INLINE Floats read_repeated(const T* from) {
  if constexpr (std::is_same_v<T, float>)
    return splat(*from);
  else
    return splat(hn::GetLane(read_lanes(from, 1)));
}

template <typename... Operands>
constexpr int arity_of(Floats (*)(Operands...)) {
  return sizeof...(Operands);
}

// Reads `lanes` lanes of each of kCount vectors, from `lane` on.
template <int kCount, bool kWhole, typename T>
HWY_INLINE void read_vectors(const T* row, bool repeats, int64_t lane, int64_t lanes, Floats* x) {
  if (repeats) {
    const Floats copies = read_repeated(row);
    KEEL_UNROLLED for (int i = 0; i < kCount; ++i) x[i] = copies;
  } else {
    KEEL_UNROLLED for (int i = 0; i < kCount; ++i) x[i] =
        kWhole ? read_lanes(row + lane + i * kLanes) : read_lanes(row + lane, lanes);
  }
}

struct SweepOptions {
  int constants = 0;  // How many of the last operands are the same all over the block.
  // How many vectors are computed together. Long functions gain nothing from more than two.
  int batch = 4;
};

// Only the first operand and the result may be narrow.
template <auto kCompute, SweepOptions kOptions = {}, typename Out = float, typename First = float>
class Sweep {
 public:
  // Each width of column has its own loop down the rows, so short rows pay for few tests.
  static void run(const MapCall& call) {
    const int64_t lanes = call.lanes;
    int64_t lane = lanes & -(kOptions.batch * kLanes);
    if (lane > 0) {
      Sweep sweep(call);
      for (int64_t rows = call.rows; rows > 0; --rows, sweep.next_row(call))
        for (int64_t at = 0; at < lane; at += kOptions.batch * kLanes)
          sweep.compute<kOptions.batch, true>(at, kLanes);
    }
    if (kOptions.batch > 2 && lane + 2 * kLanes <= lanes) {
      Sweep(call).compute_column<2, true>(call, lane, kLanes);
      lane += 2 * kLanes;
    }
    if (kOptions.batch > 1 && lane + kLanes <= lanes) {
      Sweep(call).compute_column<1, true>(call, lane, kLanes);
      lane += kLanes;
    }
    if (lane < lanes) Sweep(call).compute_column<1, false>(call, lane, lanes - lane);
  }

 private:
  static constexpr int kArity = arity_of(kCompute);
  static constexpr int kVarying = kArity - kOptions.constants;

  HWY_INLINE explicit Sweep(const MapCall& call)
      : out_(call.out.row<Out>(0)), first_(call.in[0].row<First>(0)) {
    KEEL_UNROLLED for (int k = 0; k < kArity; ++k) {
      rest_[k] = call.in[k].row<float>(0);
      if (k < kVarying)
        repeating_ |= static_cast<unsigned>(call.in[k].lane_stride == 0) << k;
      else
        constants_[k] = splat(*rest_[k]);
    }
  }

  HWY_INLINE void next_row(const MapCall& call) {
    out_ += call.out.row_stride;
    first_ += call.in[0].row_stride;
    KEEL_UNROLLED for (int k = 1; k < kVarying; ++k) rest_[k] += call.in[k].row_stride;
  }

  template <int kCount, bool kWhole>
  HWY_INLINE void compute_column(const MapCall& call, int64_t lane, int64_t lanes) {
    for (int64_t rows = call.rows; rows > 0; --rows, next_row(call))
      compute<kCount, kWhole>(lane, lanes);
  }

  template <int kCount, bool kWhole>
  HWY_INLINE void compute(int64_t lane, int64_t lanes) const {
    Floats x[kArity][kCount];
    read_vectors<kCount, kWhole>(first_, repeating_ & 1, lane, lanes, x[0]);
    KEEL_UNROLLED for (int k = 1; k < kVarying; ++k)
        read_vectors<kCount, kWhole>(rest_[k], repeating_ & 1U << k, lane, lanes, x[k]);
    KEEL_UNROLLED for (int i = 0; i < kCount; ++i) {
      const Floats result = result_of(x, i, std::make_index_sequence<kArity>());
      if constexpr (kWhole)
        write_lanes(result, out_ + lane + i * kLanes);
      else
        write_lanes(result, out_ + lane, lanes);
    }
  }

  template <int kCount, size_t... kWhich>
  HWY_INLINE Floats result_of(const Floats (&x)[kArity][kCount], int i,
                              std::index_sequence<kWhich...>) const {
    return kCompute(kWhich < kVarying ? x[kWhich][i] : constants_[kWhich]...);
  }

  Out* out_;
  const First* first_;
  // By operand, as are the bits of the last.
  const float* rest_[kArity];
  Floats constants_[kArity];
  unsigned repeating_ = 0;
};

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
