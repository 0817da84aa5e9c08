#include "backend/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "base/error.h"

namespace keel::core::cpu {
namespace {

constexpr int kThreads = 4;

// Each task must run once, in a thread_index that no other task has at the time.
void run_and_check(ThreadPool& pool, int64_t tasks) {
  std::vector<int> runs(tasks);
  std::array<std::atomic<bool>, kThreads> occupied{};
  pool.run(tasks, [&](int64_t task, int thread_index) {
    ASSERT_LT(thread_index, std::min<int64_t>(tasks, pool.threads()));
    EXPECT_FALSE(occupied[thread_index].exchange(true));
    ++runs[task];
    occupied[thread_index] = false;
  });
  EXPECT_EQ(std::ranges::count(runs, 1), tasks);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, kThreads}) {
    ThreadPool pool(threads);
    for (const int64_t tasks : {0, 1, 2, 7, 1000, 3, (1 << 20) + 5}) run_and_check(pool, tasks);
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(kThreads);
  std::array<std::jthread, 3> callers;
  for (std::jthread& caller : callers)
    caller = std::jthread([&] {
      for (int round = 0; round < 200; ++round) run_and_check(pool, round % 20);
    });
}

TEST(ThreadPool, LeavesACoreToEachOtherCallerUntilThatIsDone) {
  ThreadPool pool(2);
  std::atomic<int> stage = 0;
  std::jthread other([&] {
    pool.run(1, [&](int64_t, int) {
      stage = 1;
      while (stage != 2) std::this_thread::yield();
    });
  });
  while (stage != 1) std::this_thread::yield();
  std::atomic<bool> worker_came = false;
  const auto task = [&](int64_t, int thread_index) {
    if (thread_index > 0) worker_came = true;
    std::this_thread::yield();
  };
  for (int round = 0; round < 20; ++round) pool.run(10, task);
  EXPECT_FALSE(worker_came);
  stage = 2;
  other.join();
  while (!worker_came) pool.run(10, task);
}

TEST(ThreadPool, HandsAWorkersErrorToTheCallerAndStaysUsable) {
  ThreadPool pool(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> worker_came = false;
  const auto task = [&](int64_t, int) {
    if (std::this_thread::get_id() != caller) {
      worker_came = true;
      fail(core::Code::InvalidInput, "from a worker");
    }
    while (!worker_came) std::this_thread::yield();
  };
  EXPECT_THROW(pool.run(2, task), Error);
  run_and_check(pool, 50);
}

}  // namespace
}  // namespace keel::core::cpu
