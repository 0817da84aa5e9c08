#include "onnxruntime/pooled_engine.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "platform/folder.h"
#include "platform/fork.h"
#include "platform/path.h"

namespace keel::ort {
namespace {

bool have_one_type(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape();
}

bool share_bytes(const Tensor& a, const Tensor& b) {
  const auto [x, y] = std::pair(a.data<std::byte>(), b.data<std::byte>());
  return std::less()(x.data(), y.data() + y.size()) && std::less()(y.data(), x.data() + x.size());
}

}  // namespace

// Runs that overlap get a session each. The list only grows, and has no lock of its own, so a
// forked child can use all of it, whatever its parent's threads were doing.
class PooledEngine::Sessions {
 public:
  struct Lease {
    Session& session;
    std::unique_lock<std::mutex> lock;
  };

  explicit Sessions(const Engine& engine) : session_(engine) {}
  Sessions(const Sessions&) = delete;
  Sessions& operator=(const Sessions&) = delete;
  ~Sessions() { delete next_; }

  void wait_for_all() {
    for (Sessions* each = this; each; each = each->next_) {
      const std::scoped_lock lock(each->mutex_.get());
      each->session_.wait();
    }
  }

  Lease take_any(const Engine& engine) {
    for (Sessions* each = this;; each = each->next_) {
      if (std::unique_lock lock(each->mutex_.get(), std::try_to_lock); lock)
        return {each->session_, std::move(lock)};
      if (each->next_) continue;
      auto made = std::make_unique<Sessions>(engine);
      if (Sessions* none = nullptr; each->next_.compare_exchange_strong(none, made.get()))
        std::ignore = made.release();
    }
  }

 private:
  Session session_;
  core::os::PerProcess<std::mutex> mutex_;
  std::atomic<Sessions*> next_ = nullptr;
};

size_t position_among(const std::vector<std::string>& outputs, std::string_view name) {
  const auto found = std::ranges::find(outputs, name);
  if (found == outputs.end())
    throw Error(KEEL_INVALID_INPUT, "no output is named \"" + std::string(name) + '"');
  return found - outputs.begin();
}

PooledEngine::PooledEngine(const Model& model, const Options& options, std::string cache_file)
    : outputs_(model.output_names()),
      cache_file_(std::move(cache_file)),
      engine_(cache_file_.empty() ? model : cached(model), options),
      sessions_(std::make_unique<Sessions>(engine_)) {}

PooledEngine::~PooledEngine() = default;

Model PooledEngine::cached(const Model& model) {
  try {
    return Model(cache_file_);
  } catch (const Error& error) {
    if (error.code() == KEEL_CANCELLED) throw;
    if (error.code() != KEEL_IO) cache_problem_ = error.what();
  }
  try {
    core::os::create_folders(core::os::folder_of(cache_file_));
  } catch (const core::Error& error) {
    throw Error(KEEL_IO, error.what());
  }
  return unsaved_.emplace(model);
}

std::string PooledEngine::statistics() const {
  return sessions_->take_any(engine_).session.statistics();
}

void PooledEngine::wait() const { sessions_->wait_for_all(); }

size_t PooledEngine::position_of(const Wanted& output) const {
  return position_among(outputs_, output.name);
}

std::vector<Tensor> PooledEngine::compute(const Request& request, bool fills_replaceable) {
  const auto& [inputs, names, wanted, stream, waits] = request;
  std::vector<std::optional<Tensor>> given(outputs_.size());
  std::vector<bool> on_device(given.size());
  for (const Wanted& output : wanted) {
    // Keel writes no output over an input, so that one is made and then copied.
    const auto overlaps = [&](const Tensor& input) { return share_bytes(input, *output.tensor); };
    if (output.tensor && (fills_replaceable || !output.is_replaceable) &&
        std::ranges::none_of(inputs, overlaps))
      given[position_of(output)] = output.tensor;
    on_device[position_of(output)] =
        output.tensor ? output.tensor->is_on_device() : output.is_on_device;
  }
  const auto& [session, lock] = sessions_->take_any(engine_);
  if (!stream) return session.run_into(inputs, given, names, nullptr, on_device);
  std::vector<Tensor> results = session.enqueue(inputs, given, names, stream, on_device);
  // A result that is not in its place yet is about to be copied there.
  const auto is_in_place = [&](const Wanted& output) {
    return given[position_of(output)] && on_device[position_of(output)];
  };
  if (waits || !std::ranges::all_of(wanted, is_in_place)) session.wait();
  return results;
}

void PooledEngine::run(const Request& request) {
  // Only a run tells an output's shape. Once one has changed, outputs are made and then copied, so
  // that no later run is repeated.
  const bool guesses_shapes =
      !shapes_have_changed_ && std::ranges::any_of(request.wanted, [](const Wanted& output) {
        return output.tensor && output.is_replaceable;
      });
  std::vector<Tensor> results;
  try {
    results = compute(request, guesses_shapes);
  } catch (const Error& error) {
    if (!guesses_shapes || error.code() != KEEL_INVALID_INPUT) throw;
    results = compute(request, false);
    shapes_have_changed_ = true;
  }
  for (Wanted& output : request.wanted) {
    const Tensor& result = results[position_of(output)];
    if (!output.tensor || (output.is_replaceable && !have_one_type(result, *output.tensor)))
      output.tensor = result;
    else if (!share_bytes(result, *output.tensor))
      result.copy_to(*output.tensor);
  }
  if (has_run_.exchange(true) || !unsaved_) return;

  // The first run has compiled and chosen the kernels. A cache that cannot be written loses
  // nothing.
  try {
    engine_.save(*std::exchange(unsaved_, std::nullopt), cache_file_);
  } catch (const Error& error) {
    if (error.code() != KEEL_IO) throw;
  }
}

}  // namespace keel::ort
