// The CPU's loop nests, in each form that their compiler treats apart.
#include <gtest/gtest.h>

#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/opaque.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/resize.h"
#include "graph/primitives/row.h"
#include "support/environment.h"
#include "unit/harness.h"

namespace keel::core::test {
namespace {

void expect_reference_answer_on_each_isa(const std::function<Values(Maker&)>& outputs) {
  const Example example(outputs);
  const std::vector<Tensor> expected = run_reference(example);
  for (const char* isa : {"baseline", "avx2", "avx512"}) {
    const support::ScopedVariable cap("KEEL_CPU_ISA", isa);
    EXPECT_EQ(difference(run_guarded(example, *make_cpu_backend(3)), expected, 2e-5), "") << isa;
  }
}

Value interleaved_image(Maker& m, int64_t channels, int64_t height, int64_t width) {
  return transpose(m.input({1, height, width, channels}), {0, 3, 1, 2});
}

Value as_interleaved(Value image) { return transpose(image, {0, 2, 3, 1}); }

// The last axes get these sizes.
Value scaled_to(Value x, Filter::Kind kind, const Extents& sizes) {
  std::vector<Resize::Axis> axes;
  const Filter filter{kind};
  for (const int64_t size : sizes) {
    const size_t axis = x.rank() - sizes.size() + axes.size();
    const double step = static_cast<double>(x.size(axis).constant()) / static_cast<double>(size);
    const Expr position = (real_value(axis_variable(axis, size)) + 0.5) * step - 0.5;
    axes.push_back(
        {.axis = axis,
         .size = size,
         .position = kind == Filter::Kind::Nearest ? apply(Op::Round, position) : position,
         .taps = filter.taps()});
  }
  return x.builder().add(Resize(axes, filter, false), {x});
}

Value sampled(Value image, Value grid) {
  return image.builder().add(GridSample({Filter::Kind::Linear}, GridSample::Outside::Zeros, false),
                             {image, map([](const Expr& v) { return v * 1.2; }, grid)});
}

void spoil(Maker& m, int64_t element, double value) {
  m.inputs.back().set(element, Scalar::of_real(value));
}

TEST(CpuNest, BlendsTheRowsOfInterleavedImages) {
  for (const int64_t channels : {8, 21, 48})
    expect_reference_answer_on_each_isa([&](Maker& m) -> Values {
      const Value x = interleaved_image(m, channels, 5, 9);
      const Value grid = m.input({1, 7, 11, 2});
      spoil(m, 5, NAN);
      spoil(m, 8, HUGE_VAL);
      return {as_interleaved(scaled_to(x, Filter::Kind::Linear, {11, 23})),
              as_interleaved(scaled_to(x, Filter::Kind::Linear, {37})),
              as_interleaved(scaled_to(x, Filter::Kind::Cubic, {7, 13})),
              as_interleaved(sampled(x, grid))};
    });
}

TEST(CpuNest, GathersTheLanesOfPlanarImages) {
  expect_reference_answer_on_each_isa([](Maker& m) -> Values {
    const Value x = m.input({1, 2, 19, 41});
    const Value grid = m.input({1, 3, 45, 2});
    spoil(m, 5, NAN);
    return {scaled_to(x, Filter::Kind::Linear, {37, 99}),
            scaled_to(x, Filter::Kind::Linear, {9, 39}),
            scaled_to(x, Filter::Kind::Nearest, {21, 43}), sampled(x, grid)};
  });
}

TEST(CpuNest, CopiesEverySecondOrFourthElementUpToABuffersEnd) {
  expect_reference_answer_on_each_isa([](Maker& m) {
    Values picked;
    for (const int64_t step : {2, 4})
      for (const int64_t count : {8, 9, 17, 32, 45})
        picked.push_back(slice(m.input({(count - 1) * step + 1}), 0, 0, count, step));
    return picked;
  });
}

TEST(CpuNest, ReducesAConcatenationOfSamplesPartByPart) {
  expect_reference_answer_on_each_isa([](Maker& m) -> Values {
    const auto level = [&](int64_t size, int64_t points) {
      return sampled(interleaved_image(m, 24, size, size), m.input({1, 45, points, 2}));
    };
    const Value uneven = concat({level(7, 3), level(4, 1), level(2, 2)}, 3);
    const Value stacked = concat({insert_axis(level(5, 2), 3), insert_axis(level(3, 2), 3)}, 3);
    return {m.builder.add(Reduce(Op::Add, {3}, true), {uneven * m.input({1, 1, 45, 6})}),
            m.builder.add(Reduce(Op::Max, {3}, false), {reshape(stacked, {1, 24, 45, 4})})};
  });
}

TEST(CpuNest, CutsOffTheBordersOfALargeImage) {
  expect_reference_answer_on_each_isa([](Maker& m) -> Values {
    const Windows windows{{2, 1, 1, 1, 0}, {2, 2, 3, 2, 3}};
    return {m.builder.add(Pool(Pool::Kind::Mean, windows), {m.input({1, 1, 370, 730})})};
  });
}

TEST(CpuNest, PoolsWindowsThatNeedNoMask) {
  for (const int64_t width : {11, 19, 39, 70})
    expect_reference_answer_on_each_isa([&](Maker& m) -> Values {
      const Value x = m.input({1, 2, 6, width});
      spoil(m, 2 * width - 1, NAN);
      spoil(m, 4 * width, HUGE_VAL);
      const Windows windows{{2, 2, 1, 0, 0}, {3, 1, 1, 0, 0}};
      return {m.builder.add(Pool(Pool::Kind::Max, windows), {x}),
              m.builder.add(Pool(Pool::Kind::Mean, windows), {x})};
    });
}

TEST(CpuNest, TransposesElementsOfEachSize) {
  expect_reference_answer_on_each_isa([](Maker& m) {
    Values transposed;
    for (const DType type : {DType::U8, DType::F16, DType::F32, DType::I64})
      for (const Extents& shape :
           std::vector<Extents>{{4, 75}, {75, 4}, {5, 7}, {19, 150}, {150, 35}})
        transposed.push_back(swap_axes(m.input(shape, type), 0, 1));
    return transposed;
  });
}

TEST(CpuNest, ShufflesPixelsWithOrWithoutDividingTheInnermostLoop) {
  expect_reference_answer_on_each_isa([](Maker& m) {
    Values shuffled;
    for (const int64_t factor : {2, 3, 4}) {
      const Value x = transpose(m.input({90, 110, factor, factor}), {0, 2, 1, 3});
      shuffled.push_back(reshape(x, {90 * factor, 110 * factor}));
    }
    return shuffled;
  });
}

TEST(CpuNest, CombinesAlongEitherAxisOfABlock) {
  for (const int64_t lanes : {5, 37, 100})
    expect_reference_answer_on_each_isa([&](Maker& m) {
      const Value x = m.input({lanes == 100 ? 900 : 23, lanes});
      spoil(m, 2 * lanes - 1, NAN);
      spoil(m, 3 * lanes, -HUGE_VAL);
      const Value gain = m.input({lanes});
      Values results;
      for (const size_t axis : {0, 1}) {
        for (const Op op : {Op::Add, Op::Min, Op::Max})
          results.push_back(m.builder.add(Reduce(op, {axis}, false), {x}));
        results.push_back(m.builder.add(Reduce(Op::Add, {axis}, false), {x * x}));
        results.push_back(m.builder.add(Norm({axis}, 0.1), {x}) * gain + gain);
      }
      return results;
    });
}

TEST(CpuNest, KeepsIndicesInInt64WhereTheyNeedIt) {
  for (const int64_t factor : {int64_t{1} << 10, int64_t{1} << 20, int64_t{1} << 33})
    expect_reference_answer_on_each_isa([&](Maker& m) -> Values {
      const Value quotients = generate(m.builder, {DType::I64, {19, 37}}, [&](const Index& at) {
        return index_value(floor_div((at[0] - 9) * factor + at[1] * at[0], 7));
      });
      const Value table = m.input({50, 37}, DType::I32);
      const Value rows = m.builder.add(Gather({19, 37}, {{true, 1}, {false, 1}}),
                                       {table, m.input({19, 1}, DType::I64, -50, 49)});
      const Value elements = m.builder.add(Gather({19, 37}, {{true, 1}, {false, 1}}),
                                           {table, m.input({19, 37}, DType::I64, -50, 49)});
      return {quotients + cast(rows + elements, DType::I64)};
    });
}

TEST(CpuNest, SelectsTheFirstFewInOrderWithTiesAndNaNs) {
  expect_reference_answer_on_each_isa([](Maker& m) {
    const Value x = apply(Op::Sqrt, cast(m.input({40, 9}, DType::I32, -1, 3), DType::F32));
    Values positions;
    for (const int64_t count : {1, 3, 8, 9})
      for (const bool descending : {false, true})
        positions.push_back(m.builder.add(Sort(count, descending), {x}));
    return positions;
  });
}

}  // namespace
}  // namespace keel::core::test
