#include <algorithm>
#include <cstdlib>
#include <type_traits>
#include <utility>

#include "backend/cpu/simd/block_kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/move_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

// Whether a load can leave some lanes' memory alone.
#define KEEL_HAS_MASKS (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

// Elements of four bytes are moved as floats, whatever they are.
template <typename T>
constexpr bool kInVectors = std::is_same_v<T, float>;

template <typename T>
HWY_INLINE void fill_row(T* to, T value, int64_t count) {
  if constexpr (kInVectors<T>) {
    for (; count >= kLanes; count -= kLanes, to += kLanes) store_all(splat(value), to);
    if (count > 0) store_first(splat(value), to, count);
  } else {
    std::fill_n(to, count, value);
  }
}

#if HWY_MAJOR >= 1
// Every kStride-th element of kStride vectors: the first of each group, or the last.
template <int kStride, bool kLast>
HWY_INLINE Floats load_strided(const float* from) {
  if constexpr (kStride == 1) {
    return load_all(from);
  } else {
    const Floats low = load_strided<kStride / 2, kLast>(from);
    const Floats high = load_strided<kStride / 2, kLast>(from + kStride / 2 * kLanes);
    return kLast ? hn::ConcatOdd(kFloats, high, low) : hn::ConcatEven(kFloats, high, low);
  }
}

// For more than a vector of elements. Nothing is read before the first, or after the last.
template <int kStride>
HWY_INLINE void copy_strided(float* to, const float* from, int64_t count) {
  const int64_t last = count - kLanes;
  for (int64_t i = 0; i < last; i += kLanes)
    store_all(load_strided<kStride, false>(from + i * kStride), to + i);
  store_all(load_strided<kStride, true>(from + last * kStride - (kStride - 1)), to + last);
}
#endif

template <typename T>
HWY_INLINE void copy_row(T* to, int64_t to_stride, const T* from, int64_t from_stride,
                         int64_t count) {
  if (to_stride == 1 && from_stride == 0) return fill_row(to, *from, count);
#if HWY_MAJOR >= 1
  if constexpr (kInVectors<T>) {
    if (to_stride == 1 && from_stride == 2 && count > kLanes)
      return copy_strided<2>(to, from, count);
    if (to_stride == 1 && from_stride == 4 && count > kLanes)
      return copy_strided<4>(to, from, count);
  }
#endif
  if (to_stride != 1 || from_stride != 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  } else if constexpr (kInVectors<T>) {
    for (; count >= kLanes; count -= kLanes, to += kLanes, from += kLanes)
      store_all(load_all(from), to);
    if (count > 0) store_first(load_first(from, count), to, count);
  } else {
    std::copy_n(from, count, to);
  }
}

// to[row][lane] = from[lane][row], for four rows. Returns how many lanes it did.
HWY_INLINE int64_t transpose_four_rows([[maybe_unused]] float* to,
                                       [[maybe_unused]] int64_t to_pitch,
                                       [[maybe_unused]] const float* from,
                                       [[maybe_unused]] int64_t from_pitch,
                                       [[maybe_unused]] int64_t lanes) {
  int64_t lane = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<float> four;
  for (; lane + 4 <= lanes; lane += 4) {
    const float* corner = from + lane * from_pitch;
    const auto a = hn::LoadU(four, corner);
    const auto b = hn::LoadU(four, corner + from_pitch);
    const auto c = hn::LoadU(four, corner + 2 * from_pitch);
    const auto d = hn::LoadU(four, corner + 3 * from_pitch);
    const auto low_ac = hn::InterleaveLower(four, a, c);
    const auto low_bd = hn::InterleaveLower(four, b, d);
    const auto high_ac = hn::InterleaveUpper(four, a, c);
    const auto high_bd = hn::InterleaveUpper(four, b, d);
    hn::StoreU(hn::InterleaveLower(four, low_ac, low_bd), four, to + lane);
    hn::StoreU(hn::InterleaveUpper(four, low_ac, low_bd), four, to + to_pitch + lane);
    hn::StoreU(hn::InterleaveLower(four, high_ac, high_bd), four, to + 2 * to_pitch + lane);
    hn::StoreU(hn::InterleaveUpper(four, high_ac, high_bd), four, to + 3 * to_pitch + lane);
  }
#endif
  return lane;
}

#if HWY_MAJOR >= 1
// Between kRows rows and their lanes taken in turns, as the colours of an image are. Returns how
// many lanes it did.
template <int kRows>
int64_t interleave(float* to, const Grid& from, int64_t lanes) {
  int64_t lane = 0;
  for (; lane + kLanes <= lanes; lane += kLanes, to += kRows * kLanes) {
    Floats x[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) x[row] = load_all(from.row<float>(row) + lane);
    if constexpr (kRows == 2) hn::StoreInterleaved2(x[0], x[1], kFloats, to);
    if constexpr (kRows == 3) hn::StoreInterleaved3(x[0], x[1], x[2], kFloats, to);
  }
  return lane;
}

template <int kRows>
int64_t deinterleave(const Grid& to, const float* from, int64_t lanes) {
  int64_t lane = 0;
  for (; lane + kLanes <= lanes; lane += kLanes, from += kRows * kLanes) {
    Floats x[kRows];
    if constexpr (kRows == 2) hn::LoadInterleaved2(kFloats, from, x[0], x[1]);
    if constexpr (kRows == 3) hn::LoadInterleaved3(kFloats, from, x[0], x[1], x[2]);
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) store_all(x[row], to.row<float>(row) + lane);
  }
  return lane;
}

// For too few rows to transpose in fours.
int64_t shuffle_few_rows(const Grid& to, const Grid& from, int64_t rows, int64_t lanes) {
  if (rows != 2 && rows != 3) return 0;
  if (from.lane_stride == 1 && to.row_stride == 1 && to.lane_stride == rows)
    return (rows == 2 ? interleave<2> : interleave<3>)(to.row<float>(0), from, lanes);
  if (to.lane_stride == 1 && from.row_stride == 1 && from.lane_stride == rows)
    return (rows == 2 ? deinterleave<2> : deinterleave<3>)(to, from.row<float>(0), lanes);
  return 0;
}
#else
// Highway 0.16, which Ubuntu 22.04 has, interleaves only bytes.
int64_t shuffle_few_rows(const Grid&, const Grid&, int64_t, int64_t) { return 0; }
#endif

template <typename T>
void copy(Grid to, Grid from, int64_t rows, int64_t lanes) {
  // The inner loop writes neighbours, unless that makes it very short.
  const bool rows_are_inner =
      std::min(rows, lanes) < 4 ? rows > lanes : std::abs(to.row_stride) < std::abs(to.lane_stride);
  if (rows_are_inner) {
    std::swap(rows, lanes);
    to = to.transposed();
    from = from.transposed();
  }
  if (to.row_stride == lanes * to.lane_stride && from.row_stride == lanes * from.lane_stride)
    lanes *= std::exchange(rows, 1);
  int64_t row = 0;
  if constexpr (kInVectors<T>) {
    const int64_t shuffled = shuffle_few_rows(to, from, rows, lanes);
    lanes -= shuffled;
    if (lanes == 0) return;
    to.data = to.row<T>(0) + shuffled * to.lane_stride;
    from.data = from.row<T>(0) + shuffled * from.lane_stride;
    const bool transposes = to.lane_stride == 1 && from.row_stride == 1 && from.lane_stride > 1;
    for (; transposes && row + 4 <= rows; row += 4) {
      const int64_t done = transpose_four_rows(to.row<T>(row), to.row_stride, from.row<T>(row),
                                               from.lane_stride, lanes);
      for (int64_t lane = done; lane < lanes; ++lane)
        for (int64_t i = row; i < row + 4; ++i)
          to.row<T>(i)[lane] = from.row<T>(i)[lane * from.lane_stride];
    }
  }
  for (; row < rows; ++row)
    copy_row(to.row<T>(row), to.lane_stride, from.row<T>(row), from.lane_stride, lanes);
}

// The address of an element that is masked off may be anything, so these wrap.
HWY_INLINE uint64_t offset_in(const Grid& offsets, bool is_wide, int64_t row, int64_t lane = 0) {
  if (!offsets.data) return 0;
  return is_wide ? offsets.row<int64_t>(row)[lane] : offsets.row<int32_t>(row)[lane];
}

HWY_INLINE uint64_t row_start(const Scattered& place, int64_t row) {
  return offset_in(place.row_offsets, place.is_wide, row) +
         static_cast<uint64_t>(row) * static_cast<uint64_t>(place.memory.row_stride);
}

template <typename T>
HWY_INLINE T* element_at(const Scattered& place, uint64_t offset) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(place.memory.data) + offset * sizeof(T));
}

HWY_INLINE uint64_t advanced(uint64_t start, int64_t lane, int64_t stride) {
  return start + static_cast<uint64_t>(lane) * static_cast<uint64_t>(stride);
}

HWY_INLINE bool allows(const Grid& mask, int64_t row, int64_t lane = 0) {
  return !mask.data || mask.row<int32_t>(row)[lane];
}

HWY_INLINE bool is_all_true(const int32_t* mask, int64_t count) {
  Ints all = hn::Set(kInts, 1);
  for (; count >= kLanes; count -= kLanes, mask += kLanes) all = all & hn::LoadU(kInts, mask);
  int32_t rest = 1;
  for (int64_t i = 0; i < count; ++i) rest &= mask[i];
  return rest != 0 && hn::AllTrue(kInts, all == hn::Set(kInts, 1));
}

bool is_all_true(const Grid& mask, int64_t rows, int64_t lanes) {
  if (mask.lane_stride == 0)
    return is_all_true(mask.row<int32_t>(0), mask.row_stride != 0 ? rows : 1);
  for (int64_t row = 0; row < (mask.row_stride != 0 ? rows : 1); ++row)
    if (!is_all_true(mask.row<int32_t>(row), lanes)) return false;
  return true;
}

// kRows rows that share their lanes' offsets. Processors' own gathers are no faster than this.
template <int kRows, typename T>
HWY_INLINE void gather_lanes(const Grid& to, const Scattered& from, int64_t row, int64_t lanes) {
  const int32_t* offsets = from.lane_offsets.row<int32_t>(row);
  uintptr_t starts[kRows];
  T* out[kRows];
  KEEL_UNROLLED for (int i = 0; i < kRows; ++i) {
    starts[i] = reinterpret_cast<uintptr_t>(element_at<T>(from, row_start(from, row + i)));
    out[i] = to.row<T>(row + i);
  }
#pragma GCC unroll 4
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const uint64_t offset = offsets[lane] * sizeof(T);
    KEEL_UNROLLED for (int i = 0; i < kRows; ++i) out[i][lane] =
        *reinterpret_cast<const T*>(starts[i] + offset);
  }
}

#if KEEL_HAS_MASKS
// For rows that share their lanes' offsets, and so long as those of a vector lie within a vector of
// each other, as in an enlargement. Returns how many lanes it did.
int64_t gather_neighbours(Grid to, Scattered from, int64_t rows, int64_t lanes) {
  constexpr int64_t kRowsAtOnce = 16;
  const int32_t* offsets = from.lane_offsets.row<int32_t>(0);
  for (int64_t first_row = 0; first_row < rows && lanes >= kLanes; first_row += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - first_row);
    uint64_t starts[kRowsAtOnce];
    for (int64_t i = 0; i < count; ++i) starts[i] = row_start(from, first_row + i);
    for (int64_t lane = 0; lane + kLanes <= lanes; lane += kLanes) {
      const int32_t first = offsets[lane];
      const int64_t span = int64_t{offsets[lane + kLanes - 1]} - first + 1;
      const Ints within = hn::LoadU(kInts, offsets + lane) - hn::Set(kInts, first);
      if (span < 1 || span > kLanes ||
          !hn::AllFalse(kInts, hn::Or(within<hn::Zero(kInts), within> hn::Set(
                                   kInts, static_cast<int32_t>(span - 1))))) {
        lanes = lane;
        break;
      }
      const auto order = hn::IndicesFromVec(kFloats, within);
      for (int64_t i = 0; i < count; ++i)
        store_all(hn::TableLookupLanes(load_first(element_at<float>(from, starts[i] + first), span),
                                       order),
                  to.row<float>(first_row + i) + lane);
    }
  }
  return lanes - lanes % kLanes;
}
#endif

// With int32 offsets for each lane, and no mask.
template <typename T>
void gather_everywhere(Grid to, Scattered from, int64_t rows, int64_t lanes) {
  int64_t row = 0;
  if (from.lane_offsets.row_stride == 0) {
#if KEEL_HAS_MASKS
    if constexpr (kInVectors<T>) {
      const int64_t done = gather_neighbours(to, from, rows, lanes);
      lanes -= done;
      to.data = to.row<T>(0) + done;
      from.lane_offsets.data = from.lane_offsets.row<int32_t>(0) + done;
    }
#endif
    for (; rows - row >= 4; row += 4) gather_lanes<4, T>(to, from, row, lanes);
    for (; rows - row >= 3; row += 3) gather_lanes<3, T>(to, from, row, lanes);
  }
  for (; row < rows; ++row) gather_lanes<1, T>(to, from, row, lanes);
}

// Whole rows whose lanes lie side by side, as pools and resizes take them.
template <typename T>
void gather_rows(Grid to, Scattered from, int64_t rows, int64_t lanes, T fill) {
  for (int64_t row = 0; row < rows; ++row) {
    if (allows(from.row_mask, row))
      copy_row(to.row<T>(row), 1, element_at<T>(from, row_start(from, row)), 1, lanes);
    else
      fill_row(to.row<T>(row), fill, lanes);
  }
}

// With int32 offsets and a mask for each lane. Returns how many lanes it did.
HWY_INLINE int64_t gather_masked([[maybe_unused]] float* to, [[maybe_unused]] const float* start,
                                 [[maybe_unused]] const int32_t* offsets,
                                 [[maybe_unused]] const int32_t* mask,
                                 [[maybe_unused]] int64_t lanes, [[maybe_unused]] float fill) {
  int64_t lane = 0;
#if KEEL_HAS_MASKS
  for (; lane + kLanes <= lanes; lane += kLanes) {
    const auto allowed = hn::RebindMask(kFloats, hn::LoadU(kInts, mask + lane) != hn::Zero(kInts));
    const Ints at = hn::LoadU(kInts, offsets + lane);
#if HWY_TARGET <= HWY_AVX3
    const Floats x{_mm512_mask_i32gather_ps(splat(fill).raw, allowed.raw, at.raw, start, 4)};
#else
    const Floats x{_mm256_mask_i32gather_ps(splat(fill).raw, start, at.raw, allowed.raw, 4)};
#endif
    store_all(x, to + lane);
  }
#endif
  return lane;
}

// The lanes from `lane` to `end` of one row.
template <typename T>
HWY_INLINE void gather_each(T* out, const Scattered& from, int64_t row, int64_t lane, int64_t end,
                            T fill) {
  const uint64_t start = row_start(from, row);
  const int64_t stride = from.memory.lane_stride;
  if constexpr (kInVectors<T>)
    if (from.lane_mask.data && from.lane_offsets.data && !from.is_wide && stride == 0)
      lane += gather_masked(out + lane, element_at<T>(from, start),
                            from.lane_offsets.row<int32_t>(row) + lane,
                            from.lane_mask.row<int32_t>(row) + lane, end - lane, fill);
  for (; lane < end; ++lane) {
    const uint64_t offset = offset_in(from.lane_offsets, from.is_wide, row, lane);
    out[lane] = allows(from.lane_mask, row, lane)
                    ? *element_at<T>(from, advanced(start + offset, lane, stride))
                    : fill;
  }
}

template <typename T>
void gather(const Grid& given_to, const Scattered& given, int64_t rows, int64_t lanes,
            const void* fill_bytes) {
  const Grid to = given_to;
  Scattered from = given;
  T fill;
  std::memcpy(&fill, fill_bytes, sizeof(T));
  // Padding and concatenation allow one stretch of lanes, which then needs no mask.
  int64_t begin = 0;
  int64_t end = lanes;
  if (from.lane_mask.data && from.lane_mask.row_stride == 0) {
    const auto* mask = from.lane_mask.row<int32_t>(0);
    while (begin < end && !mask[begin]) ++begin;
    while (begin < end && !mask[end - 1]) --end;
    if (is_all_true(mask + begin, end - begin)) from.lane_mask.data = nullptr;
  }
  const int64_t stride = from.memory.lane_stride;
  if (!from.lane_mask.data && end - begin == lanes) {
    if (!from.lane_offsets.data && stride == 1) return gather_rows(to, from, rows, lanes, fill);
    if (from.lane_offsets.data && stride == 0 && !from.is_wide && !from.row_mask.data)
      return gather_everywhere<T>(to, from, rows, lanes);
  }
  for (int64_t row = 0; row < rows; ++row) {
    T* out = to.row<T>(row);
    const bool is_empty = begin == end || !allows(from.row_mask, row);
    if (is_empty || end - begin < lanes) fill_row(out, fill, lanes);
    if (is_empty) continue;
    if (from.lane_mask.data || from.lane_offsets.data)
      gather_each(out, from, row, begin, end, fill);
    else
      copy_row(out + begin, 1, element_at<T>(from, advanced(row_start(from, row), begin, stride)),
               stride, end - begin);
  }
}

template <typename T>
void scatter(const Scattered& to, const Grid& from, int64_t rows, int64_t lanes) {
  for (int64_t row = 0; row < rows; ++row) {
    if (!allows(to.row_mask, row)) continue;
    const uint64_t start = row_start(to, row);
    for (int64_t lane = 0; lane < lanes; ++lane) {
      if (!allows(to.lane_mask, row, lane)) continue;
      const uint64_t offset = offset_in(to.lane_offsets, to.is_wide, row, lane);
      *element_at<T>(to, advanced(start + offset, lane, to.memory.lane_stride)) =
          from.row<T>(row)[lane * from.lane_stride];
    }
  }
}

void locate(const float** to, const Scattered& given, int64_t rows, const float* instead) {
  const Scattered from = given;
  const hn::ScalableTag<int64_t> words;
  const hn::Rebind<int32_t, decltype(words)> halves;
  constexpr int64_t kWords = hn::MaxLanes(words);
  const int32_t* offsets = from.row_offsets.row<int32_t>(0);
  const int32_t* mask = from.row_mask.row<int32_t>(0);
  int64_t row = 0;
  if (from.memory.row_stride == 0 && (!mask || from.row_mask.row_stride != 0)) {
    const auto base = hn::Set(words, reinterpret_cast<intptr_t>(from.memory.data));
    for (; row + kWords <= rows; row += kWords) {
      auto first = base + hn::ShiftLeft<2>(hn::PromoteTo(words, hn::LoadU(halves, offsets + row)));
      if (mask)
        first =
            hn::IfThenElse(hn::PromoteTo(words, hn::LoadU(halves, mask + row)) == hn::Zero(words),
                           hn::Set(words, reinterpret_cast<intptr_t>(instead)), first);
      hn::StoreU(first, words, reinterpret_cast<int64_t*>(to + row));
    }
  }
  for (; row < rows; ++row)
    to[row] = allows(from.row_mask, row) ? element_at<float>(from, row_start(from, row)) : instead;
}

void count_int32(void* to, int64_t first, int64_t length) {
  auto* out = static_cast<float*>(to);
  Ints counts = hn::Iota(kInts, 0) + hn::Set(kInts, static_cast<int32_t>(first));
  for (; length >= kLanes;
       length -= kLanes, out += kLanes, counts = counts + hn::Set(kInts, kLanes))
    store_all(from_bits(counts), out);
  if (length > 0) store_first(from_bits(counts), out, length);
}

void count(void* to, int64_t first, int64_t step, int64_t length) {
  const hn::ScalableTag<int64_t> words;
  constexpr int64_t kWords = hn::MaxLanes(words);
  auto* out = static_cast<int64_t*>(to);
  int64_t i = 0;
  if (length >= kWords) {
    int64_t steps[kWords];
    for (int64_t lane = 0; lane < kWords; ++lane) steps[lane] = lane * step;
    const auto offsets = hn::LoadU(words, steps);
    for (; i + kWords <= length; i += kWords)
      hn::StoreU(hn::Set(words, first + i * step) + offsets, words, out + i);
  }
  for (; i < length; ++i) {
    const int64_t value = first + i * step;
    std::memcpy(out + i, &value, sizeof(value));
  }
}

template <typename T>
constexpr MoveKernels::OfSize kOfType{copy<T>, gather<T>, scatter<T>};

constexpr MoveKernels kMoveKernels{
    {kOfType<uint8_t>, kOfType<uint16_t>, kOfType<float>, kOfType<uint64_t>},
    count,
    count_int32,
    locate,
    is_all_true};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const MoveKernels& move_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kMoveKernels); }

}  // namespace keel::core::cpu
#endif
