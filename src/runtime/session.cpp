#include "runtime/session.h"

namespace keel::core {

Session::Session(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)),
      stream_(engine_->backend().open_stream()),
      courier_(std::make_unique<Courier>(engine_->backend(), *stream_)) {}

std::vector<Tensor> Session::run(const Feed& feed, const Delivery& delivery) {
  can_repeat_ = false;
  engine_->model().check(feed);
  if (delivery.needs_gpu(feed)) meet_caller_on_device(feed, delivery);
  const std::shared_ptr<Variant> variant = engine_->variant_for(feed);
  if (!executor_ || is_staged_ != variant->procedure.is_staged()) {
    executor_ = (variant->procedure.is_staged() ? make_staged_executor : make_whole_executor)(
        *engine_, *courier_);
    is_staged_ = variant->procedure.is_staged();
  }
  std::vector<Tensor> outputs = executor_->run(variant, feed, delivery);
  can_repeat_ = true;
  return outputs;
}

std::vector<ProfileEntry> Session::profile() {
  std::vector<ProfileEntry> entries;
  for (Profile& stage : last().profile())
    for (auto& [value, entry] : stage) entries.push_back(std::move(entry));
  return entries;
}

void Session::meet_caller_on_device(const Feed& feed, const Delivery& delivery) const {
  const Backend& backend = engine_->backend();
  if (!backend.is_discrete())
    fail(Code::InvalidInput, "an engine on {} cannot use GPU memory or streams", backend.name());
  const auto check = [&](const Fed& fed, const auto& describe) {
    try {
      if (fed.is_on_device && fed.tensor)
        backend.check_callers_memory(fed.tensor->data(), fed.tensor->bytes());
    } catch (const Error& error) {
      throw error.at(describe());
    }
  };
  for (const auto& input : feed)
    check(input.second, [&] { return format("input \"{}\"", input.first); });
  for (size_t i = 0; i < delivery.outputs.size(); ++i)
    check(delivery.outputs[i], [&] { return format("output {}", i); });
  // The host waits, and not only the device, as it may read the inputs too.
  backend.await_callers_stream(delivery.stream);
}

Executor& Session::last() {
  if (!can_repeat_) fail(Code::InvalidInput, "there is no successful run to repeat");
  return *executor_;
}

}  // namespace keel::core
