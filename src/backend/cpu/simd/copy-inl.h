// Copies between grids of any strides. Included once for each Highway target.
#if defined(KEEL_SIMD_COPY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_SIMD_COPY_INL_H
#undef KEEL_SIMD_COPY_INL_H
#else
#define KEEL_SIMD_COPY_INL_H
#endif

#include <algorithm>
#include <cstdlib>
#include <type_traits>
#include <utility>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {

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

#if HWY_MAJOR >= 1 && HWY_TARGET != HWY_SCALAR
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
#if HWY_MAJOR >= 1 && HWY_TARGET != HWY_SCALAR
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

// A vector's 128-bit blocks are shuffled apart, so each takes a square of its own.
template <typename T>
constexpr int64_t kSquare = 16 / sizeof(T);

#if HWY_TARGET != HWY_SCALAR
// to[row][lane] = from[lane][row], for kSquares squares side by side.
template <int kSquares, typename T>
HWY_INLINE void transpose_tile(T* to, int64_t to_pitch, const T* from, int64_t from_pitch) {
  constexpr int kSide = kSquare<T>;
  const hn::Full128<T> block;
  const hn::CappedTag<T, kSquares * kSide> d;
  hn::Vec<decltype(d)> x[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    const auto low = hn::LoadU(block, from + i * from_pitch);
    if constexpr (kSquares == 1)
      x[i] = low;
    else
      x[i] = hn::Combine(d, hn::LoadU(block, from + (kSide + i) * from_pitch), low);
  }
  // Each perfect shuffle moves one bit of the index from the row to the lane.
  KEEL_UNROLLED for (int bit = 1; bit < kSide; bit *= 2) {
    hn::Vec<decltype(d)> shuffled[kSide];
    KEEL_UNROLLED for (int i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(d, x[i], x[kSide / 2 + i]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(d, x[i], x[kSide / 2 + i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) x[i] = shuffled[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(x[i], d, to + i * to_pitch);
}

// For at least a tile. The last one along each axis overlaps the one before.
template <int kSquares, typename T>
void transpose(T* to, int64_t to_pitch, const T* from, int64_t from_pitch, int64_t rows,
               int64_t lanes) {
  constexpr int64_t kRows = kSquare<T>;
  constexpr int64_t kWidth = kSquares * kRows;
  // Lines that lie far apart may share a set of the cache, so each is finished while few are open.
  const int64_t band = from_pitch > to_pitch ? rows : kRows;
  for (int64_t top = 0; top < rows; top += band) {
    for (int64_t left = 0; left < lanes; left += kWidth) {
      const int64_t lane = std::min(left, lanes - kWidth);
      for (int64_t next = top; next < top + band; next += kRows) {
        const int64_t row = std::min(next, rows - kRows);
        transpose_tile<kSquares>(to + row * to_pitch + lane, to_pitch,
                                 from + lane * from_pitch + row, from_pitch);
      }
    }
  }
}
#endif

#if HWY_MAJOR >= 1
// Between kRows rows and their lanes taken in turns, as the colours of an image are. Returns how
// many lanes it did.
template <int kRows>
int64_t interleave(float* to, Grid from, int64_t lanes) {
  int64_t lane = 0;
  for (; lane + kLanes <= lanes; lane += kLanes, to += kRows * kLanes) {
    Floats x[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) x[row] = load_all(from.row<float>(row) + lane);
    if constexpr (kRows == 2) hn::StoreInterleaved2(x[0], x[1], kFloats, to);
    if constexpr (kRows == 3) hn::StoreInterleaved3(x[0], x[1], x[2], kFloats, to);
    if constexpr (kRows == 4) hn::StoreInterleaved4(x[0], x[1], x[2], x[3], kFloats, to);
  }
  return lane;
}

template <int kRows>
int64_t deinterleave(Grid to, const float* from, int64_t lanes) {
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

// For too few rows to fill a tile.
inline int64_t shuffle_few_rows(const Grid& to, const Grid& from, int64_t rows, int64_t lanes) {
  if (rows < 2 || rows > 4) return 0;
  if (from.lane_stride == 1 && to.row_stride == 1 && to.lane_stride == rows)
    return (rows == 2   ? interleave<2>
            : rows == 3 ? interleave<3>
                        : interleave<4>)(to.row<float>(0), from, lanes);
  if (rows < 4 && to.lane_stride == 1 && from.row_stride == 1 && from.lane_stride == rows)
    return (rows == 2 ? deinterleave<2> : deinterleave<3>)(to, from.row<float>(0), lanes);
  return 0;
}
#else
// Highway 0.16, which Ubuntu 22.04 has, interleaves only bytes.
inline int64_t shuffle_few_rows(const Grid&, const Grid&, int64_t, int64_t) { return 0; }
#endif

template <typename T>
void copy(Grid to, Grid from, int64_t rows, int64_t lanes) {
  // The inner loop writes neighbours, unless that makes it very short.
  const bool interleaves =
      rows == 4 && to.row_stride == 1 && to.lane_stride == 4 && from.lane_stride == 1;
  const bool rows_are_inner = std::min(rows, lanes) < 4 || interleaves
                                  ? rows > lanes
                                  : std::abs(to.row_stride) < std::abs(to.lane_stride);
  if (rows_are_inner) {
    std::swap(rows, lanes);
    to = to.transposed();
    from = from.transposed();
  }
  if (to.row_stride == lanes * to.lane_stride && from.row_stride == lanes * from.lane_stride)
    lanes *= std::exchange(rows, 1);
  if constexpr (kInVectors<T>) {
    const int64_t shuffled = shuffle_few_rows(to, from, rows, lanes);
    lanes -= shuffled;
    if (lanes == 0) return;
    to.data = to.row<T>(0) + shuffled * to.lane_stride;
    from.data = from.row<T>(0) + shuffled * from.lane_stride;
  }
#if HWY_TARGET != HWY_SCALAR
  if (to.lane_stride == 1 && from.row_stride == 1 && from.lane_stride > 1 &&
      std::min(rows, lanes) >= kSquare<T>) {
    constexpr int kSquares = kInVectors<T> && kLanes >= 8 ? 2 : 1;
    return (lanes >= kSquares * kSquare<T> ? transpose<kSquares, T>
                                           : transpose<1, T>)(to.row<T>(0), to.row_stride,
                                                              from.row<T>(0), from.lane_stride,
                                                              rows, lanes);
  }
#endif
  for (int64_t row = 0; row < rows; ++row)
    copy_row(to.row<T>(row), to.lane_stride, from.row<T>(row), from.lane_stride, lanes);
}

}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
