#include "onnxruntime/inference.h"

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "onnxruntime/engine_cache.h"
#include "platform/folder.h"
#include "platform/fork.h"

namespace keel::ort {
namespace {

// ONNX Runtime does not check the shape of an input that is declared a scalar, and programs that
// feed one as [1] count on it. The result borrows from `inputs`.
std::vector<Tensor> with_scalars(std::vector<Tensor> inputs, const std::vector<std::string>& names,
                                 const Description& model) {
  for (const std::vector<Port>* ports : {&model.inputs, &model.optional_inputs})
    for (const auto& [name, info] : *ports) {
      if (!info.has_shape || !info.shape.empty()) continue;
      const size_t i = std::ranges::find(names, name) - names.begin();
      if (i >= inputs.size() ||
          std::ranges::any_of(inputs[i].shape(), [](int64_t size) { return size != 1; }))
        continue;
      const std::span bytes = inputs[i].data<std::byte>();
      inputs[i] = inputs[i].is_on_device()
                      ? Tensor::borrow_device(inputs[i].dtype(), {}, bytes.data(), bytes.size())
                      : Tensor::borrow(inputs[i].dtype(), {}, bytes);
    }
  return inputs;
}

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
class Inference::Sessions {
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

Inference::Inference(const ModelLocation& source, Setup setup) : setup_(std::move(setup)) {
  Model model = source.path.empty() ? Model::parse(source.bytes) : Model(source.path);
  description_.emplace(model);
  if (setup_.uses_tf32 && !description_->saved_options.contains("precision"))
    setup_.options.emplace("precision", "tf32");
  Options options;
  for (const auto& [key, value] : setup_.options) options.set(key, value);
  if (!setup_.cache_folder.empty()) model = cached(source, model);
  engine_.emplace(model, options);
  fix_sizes();
  if (const std::string device = engine_->device(); device.starts_with("cuda:"))
    gpu_ = std::stoi(device.substr(5));
  sessions_ = std::make_unique<Sessions>(*engine_);
  const auto statistics = nlohmann::json::parse(sessions_->take_any(*engine_).session.statistics());
  for (const nlohmann::json& warning : statistics.at("warnings"))
    setup_.warnings.push_back(warning);
}

Inference::~Inference() = default;

Model Inference::cached(const ModelLocation& source, const Model& model) {
  cache_file_ = cache_file_for(source, description_->files, setup_);
  try {
    return Model(cache_file_);
  } catch (const Error& error) {
    if (error.code() != KEEL_IO)
      setup_.warnings.push_back(std::string("replacing a cached engine: ") + error.what());
  }
  try {
    core::os::create_folders(setup_.cache_folder);
  } catch (const core::Error& error) {
    throw Error(KEEL_IO, error.what());
  }
  return unsaved_.emplace(model);
}

// If that fixes every input, a plan tells the outputs' sizes.
void Inference::fix_sizes() {
  if (setup_.sizes.empty()) return;
  std::vector<Shape> shapes;
  for (auto& [name, info] : description_->inputs) {
    for (size_t axis = 0; axis < info.shape.size(); ++axis)
      if (setup_.sizes.contains(info.names[axis]))
        info.shape[axis] = setup_.sizes.at(std::exchange(info.names[axis], ""));
    if (info.has_shape && std::ranges::count(info.shape, -1) == 0) shapes.push_back(info.shape);
  }
  if (shapes.size() < description_->inputs.size()) return;
  const nlohmann::json planned = nlohmann::json::parse(engine_->plan(shapes)).at("outputs");
  for (size_t i = 0; i < planned.size(); ++i) {
    TensorInfo& info = description_->outputs[i].info;
    info.shape.clear();
    for (const nlohmann::json& size : planned[i].at("shape"))
      info.shape.push_back(size.is_null() ? -1 : size.get<int64_t>());
    info.names.assign(info.shape.size(), "");
  }
}

void Inference::synchronize() const {
  if (gpu_ >= 0) await_device(gpu_);
}

void Inference::wait() const {
  if (stream()) sessions_->wait_for_all();
}

size_t Inference::position_of(const Wanted& output) const {
  const std::vector<Port>& ports = description_->outputs;
  const auto found = std::ranges::find(ports, output.name, &Port::name);
  if (found == ports.end())
    throw Error(KEEL_INVALID_INPUT, "no output is named \"" + std::string(output.name) + '"');
  return found - ports.begin();
}

std::vector<Tensor> Inference::compute(const std::vector<Tensor>& inputs,
                                       const std::vector<std::string>& names,
                                       std::span<const Wanted> wanted, bool fills_replaceable,
                                       bool waits) {
  std::vector<std::optional<Tensor>> given(description_->outputs.size());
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
  const std::vector<Tensor> fed = with_scalars(inputs, names, *description_);
  const auto& [session, lock] = sessions_->take_any(*engine_);
  if (!stream()) return session.run_into(fed, given, names, nullptr, on_device);
  std::vector<Tensor> results = session.enqueue(fed, given, names, stream(), on_device);
  // A result that is not in its place yet is about to be copied there.
  const auto is_in_place = [&](const Wanted& output) {
    return given[position_of(output)] && on_device[position_of(output)];
  };
  if (waits || !std::ranges::all_of(wanted, is_in_place)) session.wait();
  return results;
}

void Inference::run(const std::vector<Tensor>& inputs, const std::vector<std::string>& names,
                    std::span<Wanted> wanted, bool waits) {
  // Only a run tells an output's shape. Once one has changed, outputs are made and then copied, so
  // that no later run is repeated.
  const bool guesses_shapes =
      !shapes_have_changed_ && std::ranges::any_of(wanted, [](const Wanted& output) {
        return output.tensor && output.is_replaceable;
      });
  std::vector<Tensor> results;
  try {
    results = compute(inputs, names, wanted, guesses_shapes, waits);
  } catch (const Error& error) {
    if (!guesses_shapes || error.code() != KEEL_INVALID_INPUT) throw;
    results = compute(inputs, names, wanted, false, waits);
    shapes_have_changed_ = true;
  }
  for (Wanted& output : wanted) {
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
    engine_->save(*std::exchange(unsaved_, std::nullopt), cache_file_);
  } catch (const Error& error) {
    if (error.code() != KEEL_IO) throw;
  }
}

}  // namespace keel::ort
