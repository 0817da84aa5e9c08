// `keel bench`.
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

}  // namespace

void bench_command(const Arguments& arguments) {
  const Cancellation::Scope limit(Cancellation(arguments.time_limit));
  Benchmark result{.transfers = arguments.transfers};
  const Stopwatch loading;
  std::optional<Model> model = load_model(arguments);
  result.build_seconds = loading.seconds();

  Feed feed = full_feed(*model, arguments, loading);

  const Stopwatch building;
  const Engine engine = engine_for(*model, arguments, [&] { return feed; });
  model.reset();
  Session session(engine);
  std::vector<Tensor> first = session.run(feed.tensors, feed.names);
  result.build_seconds += building.seconds();

  std::optional<TransferTimer> transfers;
  if (arguments.transfers) {
    transfers.emplace(engine, first);
    for (Tensor& input : feed.tensors) {
      const Tensor pinned = engine.pinned_zeros(input.dtype(), input.shape());
      input.copy_to(pinned);
      input = pinned;
    }
  }
  first.clear();
  std::optional<ChangingFeed> changing;
  if (arguments.changing)
    result.changing_inputs = changing.emplace(feed, arguments.inputs.size()).names();

  const auto time_one_run = [&]() -> std::optional<double> {
    if (changing) changing->advance();
    if (transfers) return transfers->time(session, feed);
    return changing ? session.time_run_ms(feed.tensors, feed.names) : session.time_ms();
  };
  sample_for(arguments.seconds / 10, 1, time_one_run);
  result.statistics_before = session.statistics();
  result.samples_ms = sample_for(arguments.seconds, 3, time_one_run);
  result.statistics_after = session.statistics();
  if (arguments.profile) {
    if (changing) session.run(feed.tensors, feed.names);  // A profile repeats the last run.
    result.profile = session.profile();
  }
  report_benchmark(std::move(result), arguments.json);
}

}  // namespace keel::cli
