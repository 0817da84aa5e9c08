// Runs that pause: sizes, branches and loops that the data decide.
#include "graph/control.h"

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "unit/harness.h"

namespace keel::core::test {
namespace {

using Numbers = std::vector<double>;

// Takes an int64 n, and x = [0, 1, 2, 3].
class Paused {
 public:
  explicit Paused(const std::function<Values(Value n, Value x)>& outputs,
                  std::optional<int64_t> budget = std::nullopt)
      : example_([&](Maker& m) {
          const Value n = m.input({}, DType::I64);
          return outputs(n, m.input({4}));
        }),
        session_(engine_for(example_, make_cpu_backend(1), budget)) {
    for (int64_t i = 0; i < 4; ++i) example_.inputs[1].set(i, from_real(i, DType::F32));
  }

  std::vector<Numbers> run(int64_t n) {
    example_.inputs[0].set(0, Scalar::of_integer(n));
    std::vector<Numbers> results;
    for (const Tensor& output : session_.run(feed_of(example_))) {
      results.emplace_back();
      for (int64_t i = 0; i < output.count(); ++i) results.back().push_back(output.real(i));
    }
    return results;
  }
  Forecast forecast() { return session_.engine().forecast(feed_of(example_)); }
  Allocator::Usage usage() { return session_.engine().allocator().usage(); }

 private:
  Example example_;
  Session session_;
};

// Only a single count is held on the device, so a pair of them pauses the run.
Values doubled_prefix(Value n, Value x) {
  const Dim size = measure(broadcast_to(n, {2}), Dim(4)).front();
  return {slice(x + x, 0, 0, size) * scalar(x.builder(), -1, DType::F32)};
}

TEST(Control, TheDataGiveASize) {
  Paused paused(doubled_prefix);
  EXPECT_EQ(paused.run(3)[0], (Numbers{0, -2, -4}));
  EXPECT_EQ(paused.run(0)[0], Numbers{});
}

TEST(Control, TheForecastIsABoundAndAWarmRunAllocatesNothing) {
  Paused paused(doubled_prefix);
  const Forecast forecast = paused.forecast();
  EXPECT_FALSE(forecast.is_exact);
  EXPECT_EQ(forecast.outputs[0].shape[0], std::nullopt);
  paused.run(4);
  const Allocator::Usage cold = paused.usage();
  paused.run(4);
  EXPECT_EQ(paused.usage().allocations, cold.allocations);
  EXPECT_LE(cold.peak_bytes, forecast.peak_bytes().value());
}

TEST(Control, ARefusalGivesABudgetThatIsEnough) {
  Paused starved(doubled_prefix, 300);
  const std::string message = error_of(Code::OutOfMemory, [&] { starved.run(4); });
  const int64_t bound = std::stoll(message.substr(message.find("; ") + 2));
  EXPECT_LE(bound, Paused(doubled_prefix).forecast().peak_bytes().value());
  EXPECT_EQ(starved.usage().allocations, 0);
  EXPECT_EQ(Paused(doubled_prefix, bound).run(4)[0], (Numbers{0, -2, -4, -6}));
}

TEST(Control, ASizeWithNoBoundIsCheckedAndKeptToTheBudget) {
  Paused paused(
      [](Value n, Value x) -> Values { return {broadcast_to(x, {measure(n).front(), 4})}; },
      1 << 20);
  EXPECT_EQ(paused.forecast().peak_bytes(), std::nullopt);
  EXPECT_NE(error_of(Code::InvalidInput, [&] { paused.run(-1); }).find("[-1, 4]"),
            std::string::npos);
  EXPECT_NE(error_of(Code::OutOfMemory, [&] { paused.run(1 << 20); }).find("\"example\""),
            std::string::npos);
  EXPECT_EQ(paused.run(1)[0], (Numbers{0, 1, 2, 3}));
}

TEST(Control, OnlyTheBranchThatIsTakenMustFit) {
  Paused paused([](Value n, Value x) {
    const Dim size = measure(n).front();
    return branch(
        x.builder(), nonnegative(size - 1),
        [&]() -> Values { return {reshape(x * x, {size, floor_div(4, size)})}; },
        [&]() -> Values { return {x.builder().add_constant(Tensor(DType::F32, {1, 2}))}; });
  });
  EXPECT_EQ(paused.run(2)[0], (Numbers{0, 1, 4, 9}));
  EXPECT_EQ(paused.run(0)[0], (Numbers{0, 0}));
  error_of(Code::InvalidInput, [&] { paused.run(3); });
}

TEST(Control, LoopsCarryGrowAndScan) {
  Paused paused([](Value n, Value x) {
    const Value step = x + x;
    return loop(x.builder(), truth(true), measure(n).front(), {x, slice(x, 0, 0, 0)},
                [&](const Dim& index, const Values& carried) {
                  const Value last = slice(carried[0], 0, 3, 1);
                  return Iteration{nonnegative(1 - index),
                                   {carried[0] + step, concat({carried[1], last}, 0)},
                                   {pick(carried[0], 0, 1)}};
                });
  });
  EXPECT_EQ(paused.run(2), (std::vector<Numbers>{{0, 5, 10, 15}, {3, 9}, {1, 3}}));
  EXPECT_EQ(paused.run(9), (std::vector<Numbers>{{0, 7, 14, 21}, {3, 9, 15}, {1, 3, 5}}));
  EXPECT_EQ(paused.run(0), (std::vector<Numbers>{{0, 1, 2, 3}, {}, {}}));
}

TEST(Control, AScannedOutputTakesMemoryInProportionToItsLength) {
  Paused paused([](Value n, Value x) {
    return loop(x.builder(), truth(true), measure(n).front(), {x},
                [&](const Dim&, const Values& carried) {
                  return Iteration{truth(true), {carried[0] + x}, {carried[0], carried[0]}};
                });
  });
  constexpr int64_t kTurns = 3000;
  const std::vector<Numbers> results = paused.run(kTurns);
  for (int64_t i = 0; i < kTurns; ++i) ASSERT_EQ(results[1][4 * i + 3], 3 * (i + 1));
  EXPECT_EQ(results[2], results[1]);
  EXPECT_LT(paused.usage().peak_bytes, 4 * (2 * kTurns * 16));
  paused.run(kTurns);
  const int64_t allocations = paused.usage().allocations;
  paused.run(kTurns);
  EXPECT_EQ(paused.usage().allocations, allocations);
}

TEST(Control, LoopsNestAndSwapTheirValuesAtOnce) {
  Paused paused([](Value n, Value x) {
    const Dim trips = measure(n).front();
    const auto fibonacci = [](const Dim&, const Values& pair) {
      return Iteration{truth(true), {pair[1], pair[0] + pair[1]}, {}};
    };
    return loop(x.builder(), truth(true), trips, {pick(x, 0, 0), pick(x, 0, 1)},
                [&](const Dim&, const Values& pair) {
                  return Iteration{
                      truth(true), loop(x.builder(), truth(true), trips, pair, fibonacci), {}};
                });
  });
  EXPECT_EQ(paused.run(3), (std::vector<Numbers>{{34}, {55}}));
}

}  // namespace
}  // namespace keel::core::test
