// What the sessions of an engine, and the engines of a budget, share.
#include <gtest/gtest.h>

#include <list>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "unit/harness.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

class Sharing : public testing::Test {
 protected:
  std::shared_ptr<Engine> engine_in(const std::shared_ptr<Budget>& budget) const {
    return std::make_shared<Engine>(Model(net.graph), make_cpu_backend(1), budget);
  }
  void expect_right(Session& session) const {
    EXPECT_EQ(difference(session.run(feed_of(net)), expected, 2e-5), "");
  }

  const Example net{[](Maker& m) -> Values {
    return {conv(m, relu(conv(m, m.input({1, 2, 96, 64}), 8, window(3))), 2, window(3))};
  }};
  const std::vector<Tensor> expected = run_reference(net);
  const Forecast alone = engine_for(net, make_cpu_backend(1))->forecast(feed_of(net));
};

TEST_F(Sharing, IdleSessionsHoldNoMemory) {
  const auto engine = engine_in(std::make_shared<Budget>());
  std::list<Session> sessions;
  while (sessions.size() < 4) expect_right(sessions.emplace_back(engine));
  EXPECT_EQ(engine->allocator().usage().peak_bytes, alone.peak_bytes());
  EXPECT_EQ(engine->allocator().usage().allocations, 2);
  EXPECT_GT(sessions.front().time(), 0);
}

TEST_F(Sharing, APreparedSizeAllocatesNothingMore) {
  const auto engine = engine_in(std::make_shared<Budget>());
  Session(engine).prepare(feed_of(net));
  EXPECT_EQ(engine->allocator().usage().held_bytes, alone.peak_bytes());
  Session session(engine);
  expect_right(session);
  EXPECT_EQ(engine->allocator().usage().allocations, 2);
}

TEST_F(Sharing, RunsTakeTurnsWhereTheBudgetHasRoomForOne) {
  const auto engine = engine_in(std::make_shared<Budget>(alone.peak_bytes()));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] {
      // Sessions also end while others run.
      for (int i = 0; i < 20; ++i) {
        Session session(engine);
        expect_right(session);
      }
    });
  threads.clear();
  EXPECT_EQ(engine->allocator().usage().peak_bytes, alone.peak_bytes());
}

TEST_F(Sharing, AnEngineTilesToFitBesideAnothersWeights) {
  const auto budget = std::make_shared<Budget>(alone.peak_bytes());
  Session first(engine_in(budget));
  Session second(engine_in(budget));
  for (Session* session : {&first, &second, &first, &second}) {
    expect_right(*session);
    EXPECT_LE(budget->held_bytes(), alone.peak_bytes());
  }
  EXPECT_EQ(first.engine().allocator().usage().held_bytes, alone.weight_bytes);
}

TEST(Turns, AWaitForOneCanBeCancelled) {
  Budget budget;
  const Budget::Turn running(budget, /*is_exclusive=*/false);
  const Cancellation soon(0.01);
  const CancellationScope scope(&soon);
  error_of(Code::Cancelled, [&] { const Budget::Turn alone(budget, /*is_exclusive=*/true); });
  // It would be cancelled too if it had to wait.
  const Budget::Turn beside(budget, /*is_exclusive=*/false);
}

}  // namespace
}  // namespace keel::core::test
