#include <algorithm>
#include <cstring>

#include "backend/cpu/simd/block_kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/move_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/copy-inl.h"
#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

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

// For rows that share their lanes' offsets, and so long as those of a vector lie within two
// vectors, as in a resize to half or more. Returns how many lanes it did. Nothing is read before a
// row's first element, or after its last.
HWY_NOINLINE int64_t gather_neighbours(Grid to, Scattered from, int64_t rows, int64_t lanes) {
  constexpr int64_t kRowsAtOnce = 8;
  const int32_t* offsets = from.lane_offsets.row<int32_t>(0);
  const int64_t least = offsets[0];
  const int64_t end = int64_t{offsets[lanes - 1]} + 1;
  for (int64_t top = 0; top < rows && lanes >= kLanes; top += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - top);
    uint64_t starts[kRowsAtOnce];
    for (int64_t i = 0; i < count; ++i) starts[i] = row_start(from, top + i);
    for (int64_t lane = 0; lane + kLanes <= lanes; lane += kLanes) {
      const int32_t span =
          int64_t{offsets[lane + kLanes - 1]} - offsets[lane] < kLanes ? kLanes : 2 * kLanes;
      const int64_t first = std::min<int64_t>(offsets[lane], end - span);
      const Ints within =
          hn::LoadU(kInts, offsets + lane) - hn::Set(kInts, static_cast<int32_t>(first));
      if (first < least ||
          !hn::AllTrue(kInts, (within & hn::Set(kInts, -span)) == hn::Zero(kInts))) {
        lanes = lane;
        break;
      }
      const auto order = hn::IndicesFromVec(kFloats, within & hn::Set(kInts, kLanes - 1));
      const auto is_second = hn::RebindMask(kFloats, hn::TestBit(within, hn::Set(kInts, kLanes)));
      float* out = to.row<float>(top) + lane;
      for (int64_t i = 0; span == kLanes && i < count; ++i, out += to.row_stride)
        store_all(hn::TableLookupLanes(load_all(element_at<float>(from, starts[i] + first)), order),
                  out);
      for (int64_t i = 0; span > kLanes && i < count; ++i, out += to.row_stride) {
        const float* x = element_at<float>(from, starts[i] + first);
        store_all(hn::IfThenElse(is_second, hn::TableLookupLanes(load_all(x + kLanes), order),
                                 hn::TableLookupLanes(load_all(x), order)),
                  out);
      }
    }
  }
  return lanes - lanes % kLanes;
}

// With int32 offsets for each lane, and no mask.
template <typename T>
HWY_NOINLINE void gather_everywhere(Grid to, Scattered from, int64_t rows, int64_t lanes) {
  int64_t row = 0;
  if (from.lane_offsets.row_stride == 0) {
    if constexpr (kInVectors<T>) {
      const int64_t done = gather_neighbours(to, from, rows, lanes);
      lanes -= done;
      to.data = to.row<T>(0) + done;
      from.lane_offsets.data = from.lane_offsets.row<int32_t>(0) + done;
    }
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
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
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
