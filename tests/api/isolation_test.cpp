#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "api/helpers.h"
#include "support/children.h"

namespace keel::support {
namespace {

int the_worker() {
  const std::vector<int> ids = children();
  EXPECT_EQ(ids.size(), 1);
  return ids.at(0);
}

// Returns once the signal has had that effect. A dead worker is left for Keel to reap.
void signal_worker(int signal, int effect = WEXITED) {
  const int id = the_worker();
  kill(id, signal);
  siginfo_t info{};
  waitid(P_PID, id, &info, effect | WNOWAIT);
}

class Isolation : public testing::Test {
 protected:
  std::string outcome_of_run(int64_t trips) {
    return outcome_of([&] { session.run({floats({1}), integer(trips)}); });
  }
  static void expect_right(Session& which) {
    EXPECT_EQ(answer(which, {floats({1, 2}), integer(3)}), (Floats{-1, -2}));
  }

  // The model and its file are gone before any test begins.
  Engine engine{model_of(negating_loop()), on("cpu", true)};
  Session session{engine};
};

TEST_F(Isolation, GivesTheSameReportsAndErrors) {
  const Engine local(model_of(negating_loop()), on("cpu"));
  Session beside(local);
  EXPECT_EQ(engine.device(), "cpu");
  const auto plan = [](bool isolate) {
    return Engine(model_of(chain(2)), on("cpu", isolate)).plan({{5}});
  };
  EXPECT_EQ(plan(true), plan(false));
  const auto misfeed = [](Session& which) {
    return outcome_of([&] { which.run({integer(1), integer(1)}); });
  };
  EXPECT_EQ(misfeed(session), misfeed(beside));
  expect_right(session);
  expect_right(beside);
  EXPECT_EQ(session.statistics(), beside.statistics());
  EXPECT_GT(session.time_ms(), 0);
  EXPECT_NE(session.profile().find("\"after\""), std::string::npos);
  EXPECT_EQ(answer(session, {floats({}), integer(1)}), Floats{});
}

TEST_F(Isolation, AKillBetweenRunsIsOneError) {
  Session idle(engine);
  expect_right(idle);
  for (const int signal : {SIGKILL, SIGTERM}) {
    signal_worker(signal);
    EXPECT_EQ(outcome_of_run(1),
              "device_lost: the next run starts a new worker process, as this one was killed by "
              "signal " +
                  std::to_string(signal));
    expect_right(session);
    expect_right(idle);
  }
}

TEST(IsolatedCalibration, OutlivesTheWorkerAndTheSamples) {
  const std::vector inputs{pattern({1, 3, 8, 8}), integers({0, 3})};
  const TemporaryFile unique("");
  const std::string folder = unique.path + "-samples";
  std::filesystem::create_directories(folder + "/first");
  inputs[0].save(folder + "/first/x.npy");
  inputs[1].save(folder + "/first/picks.npy");
  Options options = on("cpu", true);
  options.set("precision", "int8").set("calibration", folder);
  Session session(Engine(model_of(picked_features()), options));
  std::filesystem::remove_all(folder);

  const Floats before = answer(session, inputs);
  signal_worker(SIGKILL);
  EXPECT_EQ(code_of([&] { session.run(inputs); }), "device_lost");
  EXPECT_EQ(answer(session, inputs), before);
  EXPECT_NE(session.statistics().find(R"("quantised":[{)"), std::string::npos);
}

TEST_F(Isolation, AKillEndsARunInProgress) {
  expect_right(session);
  std::thread runner([&] { EXPECT_TRUE(outcome_of_run(kEndless).starts_with("device_lost")); });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  kill(the_worker(), SIGKILL);
  runner.join();
  expect_right(session);
}

TEST_F(Isolation, AWorkerThatHangsIsKilledOnceItsCallIsCancelled) {
  const int hanging = the_worker();
  signal_worker(SIGSTOP, WSTOPPED);
  {
    const Cancellation::Scope limit{Cancellation(0.5)};
    EXPECT_TRUE(outcome_of_run(1).starts_with("cancelled"));
  }
  expect_right(session);
  EXPECT_NE(the_worker(), hanging);
}

TEST_F(Isolation, TheHostMayReapItsChildrenItself) {
  const int id = the_worker();
  kill(id, SIGKILL);
  waitpid(id, nullptr, 0);
  EXPECT_TRUE(outcome_of_run(1).ends_with("has ended"));
  expect_right(session);
}

TEST_F(Isolation, AFreedSessionGivesItsMemoryBack) {
  {
    Session other(engine);
    expect_right(other);
  }
  EXPECT_NE(session.statistics().find("\"held_bytes\":0,"), std::string::npos);
}

TEST(IsolatedEngine, ItsWorkerLastsAsLongAsItsLastSession) {
  {
    Session session(Engine(model_of(chain(1)), on("reference", true)));
    EXPECT_EQ(answer(session, {floats({3})}), Floats{2});
    EXPECT_EQ(children().size(), 1);
  }
  EXPECT_EQ(children().size(), 0);
}

TEST(IsolatedEngine, AFailedBuildLeavesNoWorker) {
  EXPECT_EQ(code_of([] { Engine(model_of(chain(1)), on("cuda:9999", true)); }),
            "device_unavailable");
  EXPECT_EQ(children().size(), 0);
}

}  // namespace
}  // namespace keel::support
