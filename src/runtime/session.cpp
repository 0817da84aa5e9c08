#include "runtime/session.h"

#include <list>

namespace keel::core {

Session::Session(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)), stream_(engine_->backend().open_stream()) {}

Session::~Session() { engine_->arenas().forget(this); }

template <typename Work>
void Session::attempt(const Work& work) {
  try {
    attempt_with_more_room(work);
  } catch (const CountsDoNotFit&) {
    engine_->pause_at_counts();
    attempt_with_more_room(work);
  }
}

// A run that finds the budget taken waits until it is alone, and so gets another run's arena. If
// that is not enough, it starts from nothing.
template <typename Work>
void Session::attempt_with_more_room(const Work& work) {
  enum Attempt : uint8_t { kBesideOthers, kAlone, kFromNothing };
  for (const Attempt which : {kBesideOthers, kAlone, kFromNothing}) {
    const Budget::Turn turn(engine_->budget(), which != kBesideOthers);
    if (which == kFromNothing) engine_->budget().reclaim(Budget::Reclaim::AllThatCanBeRemade);
    const ArenaPool::Lease lease(engine_->arenas(), this);
    try {
      Executor executor(*engine_, *stream_, lease.arena(), which == kFromNothing, random_key_);
      return work(executor, lease.arena());
    } catch (const NoRoom&) {
      stream_->abandon();
      lease.arena().clear();
    } catch (...) {
      stream_->abandon();
      throw;
    }
  }
}

std::vector<Tensor> Session::run(const Feed& feed, const RunOptions& run_options) {
  can_repeat_ = false;
  engine_->model().check(feed);
  if (run_options.needs_gpu(feed)) {
    check_callers_memory(feed, run_options);
    // The host waits, and not only the device, as an input's elements may decide the variant.
    if (!run_options.is_enqueued) engine_->backend().await_callers_stream(run_options.stream);
  }
  random_key_ = engine_->next_random_key();
  last_inputs_.clear();
  kept_inputs_.clear();
  for (const auto& [name, fed] : feed)
    last_inputs_.push_back({name, WeakTensor(*fed.tensor), fed.is_on_device});
  std::vector<Tensor> outputs;
  attempt([&](Executor& executor, Arena& arena) {
    outputs = executor.run(feed, run_options);
    arena.is_reserved = arena.is_reserved || !executor.captured.empty();
    captured_.insert(captured_.end(), executor.captured.begin(), executor.captured.end());
    if (arena.has_last_inputs())
      for (const auto& [name, fed] : feed)
        if (fed.is_owned && !fed.is_on_device) kept_inputs_.push_back(*fed.tensor);
  });
  can_repeat_ = true;
  return outputs;
}

void Session::prepare(const Feed& feed) {
  engine_->model().check(feed);
  attempt([&](Executor& executor, Arena& arena) {
    executor.prepare(feed);
    arena.is_prepared = true;
  });
}

double Session::time_run(const Feed& feed) {
  can_repeat_ = false;
  engine_->model().check(feed);
  if (RunOptions().needs_gpu(feed)) {
    check_callers_memory(feed, {});
    engine_->backend().await_callers_stream(nullptr);
  }
  double milliseconds = 0;
  attempt([&](Executor& executor, Arena&) { milliseconds = executor.time(feed); });
  return milliseconds;
}

std::vector<ProfileEntry> Session::profile() {
  std::vector<Profile> stages;
  repeat(&stages);
  std::vector<ProfileEntry> entries;
  for (Profile& stage : stages)
    for (auto& [value, entry] : stage) entries.push_back(std::move(entry));
  return entries;
}

double Session::repeat(std::vector<Profile>* stages) {
  if (!can_repeat_) fail(Code::InvalidInput, "there is no successful run to repeat");
  double milliseconds = 0;
  attempt([&](Executor& executor, const Arena& arena) {
    std::list<Tensor> tensors;
    Feed feed;
    if (!arena.has_last_inputs())
      for (const auto& [name, weak, is_on_device] : last_inputs_) {
        const std::optional<Tensor> input = weak.lock();
        if (!input)
          fail(Code::InvalidInput, "repeating this run reads its inputs again, but one is gone");
        feed[name] = {input->dtype(), input->shape(), &tensors.emplace_back(*input), is_on_device};
      }
    if (!arena.last_run) executor.run(feed, {}, /*keeps_inputs=*/true);
    milliseconds = executor.repeat(feed, stages);
  });
  return milliseconds;
}

void Session::check_callers_memory(const Feed& feed, const RunOptions& run_options) const {
  const Backend& backend = engine_->backend();
  if (!backend.is_discrete())
    fail(Code::InvalidInput, "an engine on {} cannot use GPU memory or streams", backend.name());
  const auto check = [&](const Argument& fed, const auto& describe) {
    try {
      if (fed.is_on_device && fed.tensor)
        backend.check_callers_memory(fed.tensor->data(), fed.tensor->bytes());
    } catch (const Error& error) {
      throw error.at(describe());
    }
  };
  for (const auto& input : feed)
    check(input.second, [&] { return format("input \"{}\"", input.first); });
  for (size_t i = 0; i < run_options.outputs.size(); ++i)
    check(run_options.outputs[i], [&] { return format("output {}", i); });
}

}  // namespace keel::core
