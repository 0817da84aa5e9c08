#include "onnxruntime/inference.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "onnxruntime/engine_cache.h"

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

bool share_bytes(const Tensor& a, const Tensor& b) {
  const auto [x, y] = std::pair(a.data<std::byte>(), b.data<std::byte>());
  return std::less()(x.data(), y.data() + y.size()) && std::less()(y.data(), x.data() + x.size());
}

}  // namespace

// A session for one run. Runs that overlap get one each, unless they would have to share a budget.
class Inference::Lease {
 public:
  explicit Lease(Inference& owner) : owner_(owner), session_(take(owner)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::scoped_lock lock(owner_.mutex_);
    owner_.idle_.push_back(std::move(session_));
    owner_.returned_.notify_one();
  }

  Session* operator->() { return &session_; }

 private:
  static Session take(Inference& owner) {
    std::unique_lock lock(owner.mutex_);
    if (owner.idle_.empty() && !owner.setup_.options.contains("memory")) {
      owner.idle_.reserve(++owner.sessions_);
      return Session(*owner.engine_);
    }
    owner.returned_.wait(lock, [&] { return !owner.idle_.empty(); });
    Session session = std::move(owner.idle_.back());
    owner.idle_.pop_back();
    return session;
  }

  Inference& owner_;
  Session session_;
};

Inference::Inference(const Source& source, Setup setup) : setup_(std::move(setup)) {
  Options options;
  for (const auto& [key, value] : setup_.options) options.set(key, value);
  Model model = source.path.empty() ? Model::parse(source.bytes) : Model(source.path);
  description_.emplace(model);
  if (!setup_.cache_folder.empty()) model = cached(source, model);
  engine_.emplace(model, options);
  fix_sizes();
  if (const std::string device = engine_->device(); device.starts_with("cuda:"))
    gpu_ = std::stoi(device.substr(5));
  idle_.emplace_back(*engine_);
  sessions_ = 1;
  const nlohmann::json statistics = nlohmann::json::parse(idle_.front().statistics());
  for (const nlohmann::json& warning : statistics.at("warnings"))
    setup_.warnings.push_back(warning);
}

Model Inference::cached(const Source& source, const Model& model) {
  cache_file_ = cache_file_for(source, description_->files, setup_);
  try {
    return Model(cache_file_);
  } catch (const Error& error) {
    if (error.code() != KEEL_IO)
      setup_.warnings.push_back(std::string("replacing a cached engine: ") + error.what());
  }
  if (std::error_code error;
      !std::filesystem::create_directories(setup_.cache_folder, error) && error)
    throw Error(KEEL_IO,
                "cannot create the folder " + setup_.cache_folder + ": " + error.message());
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

void Inference::run(const std::vector<Tensor>& inputs, const std::vector<std::string>& names,
                    std::span<Wanted> wanted) {
  const std::vector<Port>& ports = description_->outputs;
  const auto position = [&](const Wanted& output) -> size_t {
    const auto found = std::ranges::find(ports, output.name, &Port::name);
    if (found == ports.end())
      throw Error(KEEL_INVALID_INPUT, "no output is named \"" + std::string(output.name) + '"');
    return found - ports.begin();
  };
  std::vector<std::optional<Tensor>> given(ports.size());
  std::vector<bool> on_device(ports.size());
  for (const Wanted& output : wanted) {
    // Keel writes no output over an input, so that one is made and then copied.
    const auto overlaps = [&](const Tensor& input) { return share_bytes(input, *output.tensor); };
    if (output.tensor && std::ranges::none_of(inputs, overlaps))
      given[position(output)] = output.tensor;
    on_device[position(output)] =
        output.tensor ? output.tensor->is_on_device() : output.is_on_device;
  }
  const std::vector<Tensor> results = Lease(*this)->run_into(
      with_scalars(inputs, names, *description_), given, names, stream(), on_device);
  for (Wanted& output : wanted) {
    const Tensor& result = results[position(output)];
    if (!output.tensor)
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
