#include "runtime/session.h"

namespace keel::core {

Session::Session(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)), stream_(engine_->backend().open_stream()) {}

std::vector<Tensor> Session::run(const Feed& feed) {
  can_repeat_ = false;
  engine_->model().check(feed);
  const std::shared_ptr<Variant> variant = engine_->variant_for(feed);
  if (!executor_ || is_staged_ != variant->procedure.is_staged()) {
    executor_ = (variant->procedure.is_staged() ? make_staged_executor : make_whole_executor)(
        *engine_, *stream_);
    is_staged_ = variant->procedure.is_staged();
  }
  std::vector<Tensor> outputs = executor_->run(variant, feed);
  can_repeat_ = true;
  return outputs;
}

std::vector<ProfileEntry> Session::profile() {
  std::vector<ProfileEntry> entries;
  for (Profile& stage : last().profile())
    for (auto& [value, entry] : stage) entries.push_back(std::move(entry));
  return entries;
}

Executor& Session::last() {
  if (!can_repeat_) fail(Code::InvalidInput, "there is no successful run to repeat");
  return *executor_;
}

}  // namespace keel::core
