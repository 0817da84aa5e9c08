#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "api/helpers.h"

namespace keel::support {
namespace {

// Most likely it is under way by then, but nothing depends on that.
constexpr double kSoon = 0.1;

template <typename Work>
std::string outcome_within(double seconds, const Work& work) {
  const Cancellation::Scope limit{Cancellation(seconds)};
  return outcome_of(work);
}

// The parameter is `isolate`.
using Cancelling = testing::TestWithParam<bool>;

TEST_P(Cancelling, AnotherThreadStopsAnEndlessLoopAndNoOtherRun) {
  const Engine engine(model_of(negating_loop()), on("cpu", GetParam()));
  Session endless(engine);
  Session other(engine);
  const Cancellation cancellation;
  std::thread runner([&] {
    const Cancellation::Scope scope(cancellation);
    EXPECT_EQ(code_of([&] { endless.run({floats({1}), integer(kEndless)}); }), "cancelled");
  });
  EXPECT_EQ(answer(other, {floats({1}), integer(1001)}), Floats{-1});
  cancellation.request();
  runner.join();
  EXPECT_GE(other.time_ms(), 0);
  EXPECT_EQ(answer(endless, {floats({1, 2}), integer(3)}), (Floats{-1, -2}));
}

TEST_P(Cancelling, ATimeLimitStopsAnEndlessLoop) {
  Session session(Engine(model_of(negating_loop()), on("cpu", GetParam())));
  const std::string outcome =
      outcome_within(kSoon, [&] { session.run({floats({1}), integer(kEndless)}); });
  EXPECT_TRUE(outcome.starts_with("cancelled")) << outcome;
  EXPECT_TRUE(outcome.ends_with("the time limit of 0.1 s has passed")) << outcome;
  EXPECT_EQ(answer(session, {floats({1}), integer(2)}), Floats{1});
}

// Each is one kernel of 10^11 operations or more, which would otherwise end in success.
TEST_P(Cancelling, ALongKernelStopsPartway) {
  const Tensor large = Tensor::zeros(KEEL_FLOAT32, {1, 1, 6000, 6000});
  for (const char* device : {"cpu", "reference"})
    for (const std::string& model : {matrix_square(), wide_pool(3000)}) {
      Session session(Engine(model_of(model), on(device, GetParam())));
      const std::string outcome = outcome_within(5 * kSoon, [&] { session.run({large}); });
      EXPECT_TRUE(outcome.starts_with("cancelled")) << device << ": " << outcome;
    }
}

TEST_P(Cancelling, ABuildStopsPartway) {
  const TemporaryFile file(chain(20'000));
  EXPECT_TRUE(outcome_within(0.002, [&] { Model{file.path}; }).starts_with("cancelled"));
  const Model model(file.path);
  const std::string outcome = outcome_within(0.002, [&] { Engine(model, on("cpu", GetParam())); });
  EXPECT_TRUE(outcome.starts_with("cancelled")) << outcome;
}

INSTANTIATE_TEST_SUITE_P(, Cancelling, testing::Bool(),
                         [](const auto& info) { return info.param ? "isolated" : "local"; });

TEST(Cancellation, HoldsForGoodButOnlyInItsScope) {
  Session session(Engine(model_of(chain(1)), on("cpu")));
  const auto run = [&] { session.run({floats({1})}); };
  const Cancellation requested;
  requested.request();
  {
    const Cancellation::Scope outer(requested);
    EXPECT_EQ(code_of(run), "cancelled");
    EXPECT_EQ(outcome_within(INFINITY, run), "ok");
    EXPECT_EQ(code_of(run), "cancelled");
  }
  EXPECT_EQ(code_of(run), "ok");
}

TEST(Cancellation, MayBeFreedWhileItIsObeyed) {
  keel_cancellation* cancellation = nullptr;
  ASSERT_EQ(keel_cancellation_create(0, &cancellation), nullptr);
  keel_cancellation_obey(cancellation);
  keel_cancellation_free(cancellation);
  EXPECT_EQ(code_of([] { model_of(chain(1)); }), "cancelled");
  keel_cancellation_obey(nullptr);
}

TEST(Cancellation, ATimeLimitIsANumberThatIsNotNegative) {
  for (const double seconds : {-1.0, std::nan("")})
    EXPECT_EQ(code_of([&] { Cancellation{seconds}; }), "invalid_input");
}

}  // namespace
}  // namespace keel::support
