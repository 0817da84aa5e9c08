// The bounds of a View's index hold all that a box reads, and little else.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "graph/movement.h"
#include "plan/tiling/cyclic.h"
#include "plan/tiling/index_bounds.h"

namespace keel::core::tiling {
namespace {

std::set<int64_t> indices_in(const Interval& range, int64_t extent) {
  std::set<int64_t> all;
  for (const Box& piece : pieces_of({range}, {extent}))
    for_each_point(piece, [&](const Point& at) { all.insert(at[0]); });
  return all;
}

Interval any_interval(std::mt19937& random, int64_t extent) {
  const auto begin = static_cast<int64_t>(random() % extent);
  return {begin, begin + 1 + static_cast<int64_t>(random() % (extent - begin))};
}

Dim any_index(std::mt19937& random, const Index& variables, int depth) {
  if (depth == 0) return variables[random() % variables.size()];
  const Dim a = any_index(random, variables, depth - 1);
  const auto n = static_cast<int64_t>(2 + random() % 11);
  switch (random() % 6) {
    case 0: return floor_div(a, n);
    case 1: return mod(a, n);
    case 2: return mod(a - n, 24);
    case 3: return abs(a - n);
    case 4: return a - any_index(random, variables, depth - 1);
    default: return a * n + any_index(random, variables, depth - 1);
  }
}

TEST(Footprints, BoundsHoldEveryIndex) {
  constexpr int64_t kExtent = 24;
  const Index variables = axis_variables({40, 9});
  std::mt19937 random(0);
  for (int trial = 0; trial < 2000; ++trial) {
    const Dim index = any_index(random, variables, 1 + trial % 4);
    const Box box{any_interval(random, 40), any_interval(random, 9)};
    const std::optional<IndexBounds> bounds = IndexBounds::of(index, kExtent);
    if (!bounds) continue;
    const std::set<int64_t> held = indices_in(bounds->over(box, trial % 3 != 0), kExtent);
    for_each_point(box, [&](const Point& at) {
      const int64_t value = Bindings()(index, at);
      ASSERT_TRUE(value < 0 || value >= kExtent || held.contains(value)) << to_string(index);
    });
  }
}

TEST(Footprints, RowsOfShiftedWindowsReadJustTheirPixels) {
  constexpr int64_t kHeight = 64;
  constexpr int64_t kWidth = 48;
  constexpr int64_t kAcross = kWidth / 8;
  const Shape windows{kHeight / 8 * kAcross, 64};
  const Index cell =
      reshaped_index(axis_variables(windows), windows, Shape{kHeight / 8, kAcross, 8, 8});
  const Dim pixel =
      mod(cell[0] * 8 + cell[2] + 4, kHeight) * kWidth + mod(cell[1] * 8 + cell[3] + 4, kWidth);
  const std::optional<IndexBounds> bounds = IndexBounds::of(pixel, kHeight * kWidth);
  if (!bounds) FAIL();
  const auto read_by = [&](int64_t first, int64_t end) {
    return bounds->over({{first * kAcross, end * kAcross}, {0, 64}}, true);
  };
  EXPECT_EQ(read_by(2, 4), (Interval{20 * kWidth, 36 * kWidth}));
  EXPECT_EQ(read_by(6, 8), (Interval{-12 * kWidth, 4 * kWidth}));
}

TEST(Footprints, ACyclicHullHoldsBothParts) {
  constexpr int64_t kExtent = 20;
  std::mt19937 random(0);
  for (int trial = 0; trial < 2000; ++trial) {
    Box both;
    std::set<int64_t> wanted;
    for (int part = 0; part < 2; ++part) {
      const auto begin = static_cast<int64_t>(random() % kExtent);
      const Interval range =
          modulo({begin, begin + 1 + static_cast<int64_t>(random() % 12)}, kExtent);
      wanted.merge(indices_in(range, kExtent));
      if (both.empty()) both = {range};
      include_cyclically(both, {range}, {kExtent});
    }
    EXPECT_EQ(both[0], modulo(both[0], kExtent));
    EXPECT_TRUE(std::ranges::includes(indices_in(both[0], kExtent), wanted));
  }
}

}  // namespace
}  // namespace keel::core::tiling
