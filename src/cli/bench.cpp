// `keel bench`.
#include <deque>
#include <future>
#include <optional>

#include "cli/changing_feed.h"
#include "cli/commands.h"
#include "cli/report.h"

namespace keel::cli {
namespace {

template <class Sample>
std::vector<double> sample_for(double seconds, size_t least_count, const Sample& sample) {
  std::vector<double> samples;
  for (const Stopwatch watch; samples.size() < least_count || watch.seconds() < seconds;)
    if (const std::optional<double> milliseconds = sample()) samples.push_back(*milliseconds);
  return samples;
}

// Times whole calls, from pinned host memory to pinned host memory.
class TransferTimer {
 public:
  TransferTimer(const Engine& engine, const std::vector<Tensor>& outputs) {
    for (const Tensor& output : outputs)
      outputs_.emplace_back(engine.pinned_zeros(output.dtype(), output.shape()));
  }

  // Empty for a run whose outputs no longer fit their tensors, as the data decide their shapes.
  // Later runs then make their own outputs, as such a model's callers must let them.
  std::optional<double> time(Session& session, const Feed& feed) {
    try {
      const Stopwatch watch;
      session.run_into(feed.tensors, outputs_, feed.names);
      return watch.seconds() * 1e3;
    } catch (const Error& error) {
      if (error.code() != KEEL_INVALID_INPUT || outputs_.empty() || !outputs_.front()) throw;
      outputs_.assign(outputs_.size(), std::nullopt);
      return std::nullopt;
    }
  }

 private:
  std::vector<std::optional<Tensor>> outputs_;
};

// A session, with inputs of its own if they are pinned or change. Making one runs it once.
class Runner {
 public:
  Runner(const Engine& engine, Feed feed)
      : session(engine), feed_(std::move(feed)), first_outputs_(run()) {}

  void prepare(const Engine& engine, const Arguments& arguments) {
    if (arguments.transfers) transfers_.emplace(engine, first_outputs_);
    first_outputs_.clear();
    for (Tensor& input : feed_.tensors) {
      if (arguments.transfers) {
        const Tensor pinned = engine.pinned_zeros(input.dtype(), input.shape());
        input.copy_to(pinned);
        input = pinned;
      } else if (arguments.changing) {
        input = input.cast(input.dtype());
      }
    }
    if (arguments.changing) changing.emplace(feed_, arguments.inputs.size());
  }

  std::vector<Tensor> run() { return session.run(feed_.tensors, feed_.names); }

  std::optional<double> time_one_run() {
    if (changing) changing->advance();
    if (transfers_) return transfers_->time(session, feed_);
    return changing ? session.time_run_ms(feed_.tensors, feed_.names) : session.time_ms();
  }

  Session session;
  std::optional<ChangingFeed> changing;

 private:
  Feed feed_;
  std::vector<Tensor> first_outputs_;
  std::optional<TransferTimer> transfers_;
};

// The first runner stays on the calling thread, and each other has its own.
std::vector<double> sample_together(std::deque<Runner>& runners, double seconds, size_t least_count,
                                    const Cancellation& limit) {
  const auto sample = [&](Runner& runner) {
    const Cancellation::Scope scope(limit);
    return sample_for(seconds, least_count, [&] { return runner.time_one_run(); });
  };
  std::vector<std::future<std::vector<double>>> others;
  for (size_t i = 1; i < runners.size(); ++i)
    others.push_back(std::async(std::launch::async, sample, std::ref(runners[i])));
  std::vector<double> samples = sample(runners.front());
  for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(samples));
  return samples;
}

}  // namespace

void bench_command(const Arguments& arguments) {
  const Cancellation limit(arguments.time_limit);
  const Cancellation::Scope scope(limit);
  Benchmark result{.transfers = arguments.transfers, .sessions = arguments.sessions};
  const Stopwatch loading;
  std::optional<Model> model = load_model(arguments);
  result.build_seconds = loading.seconds();

  Feed feed = full_feed(*model, arguments, loading);

  const Stopwatch building;
  const Engine engine = engine_for(*model, arguments, [&] { return feed; });
  model.reset();
  std::deque<Runner> runners;
  Runner& first = runners.emplace_back(engine, feed);
  result.build_seconds += building.seconds();
  while (std::ssize(runners) < arguments.sessions) runners.emplace_back(engine, feed);
  feed = {};
  for (Runner& runner : runners) runner.prepare(engine, arguments);
  if (first.changing) result.changing_inputs = first.changing->names();

  sample_together(runners, arguments.seconds / 10, 1, limit);
  result.statistics_before = first.session.statistics();
  const Stopwatch timing;
  result.samples_ms = sample_together(runners, arguments.seconds, 3, limit);
  result.timed_seconds = timing.seconds();
  result.statistics_after = first.session.statistics();
  if (arguments.profile) {
    if (first.changing) first.run();  // A profile repeats the last run.
    result.profile = first.session.profile();
  }
  report_benchmark(std::move(result), arguments.json);
}

}  // namespace keel::cli
