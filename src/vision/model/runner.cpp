#include "vision/model/runner.h"

#include "platform/fork.h"
#include "vision/model/field.h"
#include "vision/text.h"

namespace keel::vision {

// A session that no other thread is using.
class Runner::Lease {
 public:
  explicit Lease(Runner& runner) : runner_(runner) {
    move_first(runner.idle_, own_);
    if (own_.empty()) own_.emplace_back(*runner.engine_);
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { move_first(own_, runner_.idle_); }

  Session& operator*() { return own_.front(); }
  Session* operator->() { return &own_.front(); }

 private:
  void move_first(std::list<Session>& from, std::list<Session>& to) {
    const core::os::ForkScope whole(core::os::Forks::Forbidden);
    const std::scoped_lock lock(runner_.mutex_);
    if (!from.empty()) to.splice(to.begin(), from, from.begin());
  }

  Runner& runner_;
  std::list<Session> own_;
};

int64_t Runner::choose_batch(Choices& choices) {
  choices.default_to({{"batch", "1"}});
  return batch_ = choices.whole_number("batch", 1, kMostBatch);
}

void Runner::stop() {
  has_engine_ = false;
  idle_.clear();
  engine_.reset();
  options_ = Options();
}

void Runner::start(const Model& model, Choices& choices, const Feeder& feeder) {
  constexpr size_t kMostSamples = 64;
  model_ = model;
  for (const char* key :
       {"device", "precision", "max-error", "memory", "threads", "seed", "isolate"})
    if (const auto value = choices.find(key)) options_.set(key, *value);
  if (budget_ && choices.is_given("memory"))
    throw BadSetting("a pipeline that shares a budget takes no `memory` setting");
  if (budget_) options_.share(*budget_);
  has_limit_ = budget_ || choices.find("memory");
  if (choices.find("concurrency"))
    concurrency_ = static_cast<int>(choices.whole_number("concurrency", 1, kMostConcurrency));
  const bool needs_samples = is_among(choices.find("precision").value_or(""), {"int8", "fp8"});
  const std::optional<std::string> folder = choices.find("calibration");
  choices.require_all_used();
  if (folder && needs_samples) {
    const std::vector<std::string> paths = images_in(*folder);
    if (paths.empty()) fail(KEEL_INVALID_INPUT, "\"{}\" has no images to calibrate on", *folder);
    for (size_t i = 0; i < paths.size(); i += (paths.size() - 1) / kMostSamples + 1)
      options_.add_sample(repeated(
          feeder(read_image(paths[i]), read_image(paths[std::min(i + 1, paths.size() - 1)])),
          batch_));
  }
  try {
    build();
  } catch (const Error& error) {
    // Only a saved engine brings its own calibration.
    if (!needs_samples || folder || error.code() != KEEL_INVALID_INPUT) throw;
  }
}

void Runner::build() {
  engine_.emplace(*model_, options_);
  model_.reset();
  options_ = Options();
  is_on_gpu_ = engine_->device().starts_with("cuda");
  has_engine_ = true;
}

Tensor Runner::buffer(keel_dtype dtype, const Shape& shape) const {
  // A batch has buffers of its own.
  return has_engine_ && batch_ == 1 ? engine_->pinned_zeros(dtype, shape)
                                    : Tensor::zeros(dtype, shape);
}

void Runner::calibrate_if_needed(const Tensors& inputs) {
  if (has_engine_) return;
  options_.add_sample(inputs);
  build();
}

Tensors Runner::run(const Tensors& inputs) {
  calibrate_if_needed(inputs);
  Lease session(*this);
  Tensors outputs = session->run(inputs);
  if (is_on_gpu_) note_run(inputs, *session);
  return outputs;
}

// A further run in flight takes memory and time to prepare, which a long job makes up for if its
// model is small and its shapes are few.
void Runner::note_run(const Tensors& inputs, const Session& session) {
  constexpr int64_t kEarlyRuns = 512;
  constexpr double kSmallBytes = 1 << 30;
  const int64_t number = ++runs_;
  if (number > kEarlyRuns) return;
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  const bool is_last_and_small =
      number == kEarlyRuns &&
      Field::parse(session.statistics(), "")["peak_bytes"].number() < kSmallBytes;
  const core::os::ForkScope whole(core::os::Forks::Forbidden);
  const std::scoped_lock lock(mutex_);
  early_shapes_.insert(std::move(shapes));
  if (is_last_and_small) is_worth_more_runs_ = early_shapes_.size() <= kFewShapes;
}

Share Runner::run_image(const Tensors& inputs) {
  if (batch_ == 1) return {run(inputs)};
  if (!has_engine_) calibrate_if_needed(repeated(inputs, batch_));
  return batches_.get(*engine_, batch_, [this](const Tensors& batch) { return run(batch); })
      .run(inputs);
}

void Runner::run_by_rows(const Tensors& inputs,
                         const std::function<void(const Session::Rows&)>& sink) {
  calibrate_if_needed(inputs);
  Lease(*this)->run_by_rows(inputs, sink);
}

std::string Runner::statistics() { return has_engine_ ? Lease(*this)->statistics() : "{}"; }

// One run of a small model leaves most of a GPU idle, as do its copies. One run has all of a CPU.
int Runner::concurrency() const {
  const int on_gpu = is_worth_more_runs_ ? 12 : 4;
  if (batch_ == 1) return concurrency_.value_or(is_on_gpu_ ? on_gpu : 1);
  // Beside those in flight, one batch is being prepared and one is being answered.
  return concurrency_.value_or(((is_on_gpu_ ? BatchRunner::kLanes : 0) + 2) *
                               static_cast<int>(batch_));
}

}  // namespace keel::vision
