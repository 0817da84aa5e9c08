#include "graph/batching.h"

#include <atomic>
#include <latch>
#include <thread>

#include "base/batcher.h"
#include "platform/os.h"
#include "unit/backends.h"
#include "unit/random_graph.h"

namespace keel::core::test {
namespace {

Tensor backwards(const Tensor& x) {
  Tensor result(x.dtype(), x.shape());
  for (int64_t i = 0; i < x.count(); ++i) result.set(i, x.get(x.count() - 1 - i));
  return result;
}

Tensor end_to_end(const std::vector<Tensor>& parts) {
  Extents shape = parts[0].shape().empty() ? Extents{1} : parts[0].shape();
  shape.front() *= std::ssize(parts);
  Tensor all(parts[0].dtype(), shape);
  std::byte* to = all.data();
  for (const Tensor& part : parts) to = std::copy_n(part.data(), part.bytes(), to);
  return all;
}

// The batch has the case's inputs, and then twice the same backwards.
std::string batch_mismatch(const Case& each, Backend& backend, double tolerance) {
  Example alone(each.outputs);
  std::vector<Tensor> expected = run_reference(alone);
  for (Tensor& input : alone.inputs) input = backwards(input);
  const std::vector<Tensor> others = run_reference(alone);
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = end_to_end({expected[i], others[i], others[i]});
  try {
    const Example batch([&](Maker& m) {
      const Values results = each.outputs(m);
      Values arguments;
      Values stacked;
      for (const Tensor& other : alone.inputs) {
        const size_t i = arguments.size();
        const Tensor all = m.inputs.emplace_back(end_to_end({m.inputs[i], other, other}));
        arguments.emplace_back(&m.builder, m.builder.graph().inputs[i].value);
        stacked.push_back(
            m.builder.add_input(format("all{}", i), {all.dtype(), to_shape(all.shape())}));
      }
      return batched(results, arguments, stacked, 3);
    });
    return difference(run_guarded(batch, backend), expected, tolerance);
  } catch (const Error& error) {
    return error.what();
  }
}

TEST_P(OnBackend, ABatchGivesEachExampleItsOwnAnswer) {
  for (const Case& each : all_cases())
    EXPECT_EQ(batch_mismatch(each, backend(), tolerance()), "") << each.name;
  const int count = std::stoi(os::environment("KEEL_RANDOM_GRAPHS").value_or("40"));
  for (int seed = 0; seed < count; ++seed)
    EXPECT_EQ(batch_mismatch(random_case(seed), backend(), 5 * tolerance()), "") << "seed " << seed;
}

struct Doubling {
  bool can_join(const Doubling& other) const { return number % 2 == other.number % 2; }

  int number = 0;
  int doubled = 0;
};

TEST(Batcher, JoinsCallsThatFitAndKeepsAFailureToItsOwnCall) {
  constexpr int kCalls = 24;
  constexpr int kFailing = 7;
  std::latch all_started(kCalls);
  std::atomic<int> in_lane[2] = {};
  std::atomic<size_t> largest = 0;
  Batcher<Doubling> batcher(4, 2, [&](std::span<Doubling* const> jobs, size_t lane) {
    EXPECT_EQ(++in_lane[lane], 1);
    all_started.wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    --in_lane[lane];
    EXPECT_LE(jobs.size(), 4U);
    if (jobs.size() > largest) largest = jobs.size();
    for (Doubling* job : jobs) {
      EXPECT_TRUE(job->can_join(*jobs.front()));
      if (job->number == kFailing) fail(Code::InvalidInput, "unlucky");
      job->doubled = 2 * job->number;
    }
  });
  std::vector<std::thread> threads(kCalls);
  for (int number = 0; number < kCalls; ++number)
    threads[number] = std::thread([&, number] {
      Doubling job{number};
      all_started.count_down();
      if (number == kFailing) {
        EXPECT_EQ(error_of(Code::InvalidInput, [&] { batcher.run(job); }), "unlucky");
        return;
      }
      batcher.run(job);
      EXPECT_EQ(job.doubled, 2 * number);
    });
  for (std::thread& thread : threads) thread.join();
  EXPECT_GT(largest, 1U);
}

}  // namespace
}  // namespace keel::core::test
