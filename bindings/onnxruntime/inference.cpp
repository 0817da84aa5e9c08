#include "onnxruntime/inference.h"

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "platform/os.h"

namespace keel::ort {
namespace {

// Each has its own weights and kernels. Runs that ask for yet other outputs compute them all.
constexpr size_t kMostSelections = 4;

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

std::string in_lower_case(std::string text) {
  for (char& letter : text)
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  return text;
}

std::optional<int64_t> overridden(const SizeOverrides& sizes, const std::string& name,
                                  const std::string& denotation) {
  if (!name.empty() && sizes.by_name.contains(name)) return sizes.by_name.at(name);
  for (const auto& [given, size] : sizes.by_denotation)
    if (!given.empty() && in_lower_case(given) == in_lower_case(denotation)) return size;
  return std::nullopt;
}

}  // namespace

Inference::Inference(const ModelLocation& location, Setup setup) : setup_(std::move(setup)) {
  const OpenedModel opened(location, setup_.data_folder);
  const Model& model = opened.model();
  description_.emplace(model);
  output_names_ = model.output_names();
  if (setup_.uses_tf32 && !description_->saved_options.contains("precision"))
    setup_.options.emplace("precision", "tf32");
  std::string salt = keel_version();
  for (const auto& [key, value] : setup_.options) {
    options_.set(key, value);
    salt += key + '=' + value + '\n';
  }
  if (!setup_.cache_folder.empty())
    cache_stem_ =
        setup_.cache_folder + '/' + std::to_string(model.hash() ^ std::hash<std::string>()(salt));
  allow_selections(opened);
  whole_ = std::make_shared<PooledEngine>(model, options_, cache_file({}));
  fix_sizes();
  if (const std::string device = whole_->engine().device(); device.starts_with("cuda:"))
    gpu_ = std::stoi(device.substr(5));
  if (const std::string& path = setup_.optimised_path; !path.empty())
    setup_.warnings.push_back(
        description_->is_onnx && opened.copy_to(path, description_->files)
            ? path + " is a copy of the model, as what Keel optimises it to is not ONNX"
            : "Keel does not write an optimised model");
  report_on(model);
}

// Isolated engines cannot share a budget, and a calibration is of the whole model.
void Inference::allow_selections(const OpenedModel& opened) {
  Entries options = setup_.options;
  options.insert(description_->saved_options.begin(), description_->saved_options.end());
  if (output_names_.size() == 1 || !description_->is_onnx || options["isolate"] == "true" ||
      options["precision"] == "int8" || options["precision"] == "fp8")
    return;
  if (options.contains("memory")) options_.share(Budget(options["memory"]));
  selectable_.emplace(opened.model(), opened.absolute_path());
}

std::string Inference::cache_file(const std::vector<std::string>& selected) const {
  if (cache_stem_.empty()) return "";
  if (selected.empty()) return cache_stem_ + ".keel";
  std::string positions;
  for (const std::string& name : selected)
    positions += std::to_string(position_among(output_names_, name)) + ' ';
  return cache_stem_ + '-' + std::to_string(std::hash<std::string>()(positions)) + ".keel";
}

void Inference::report_on(const Model& model) {
  if (!whole_->cache_problem().empty())
    setup_.warnings.push_back("replacing a cached engine: " + whole_->cache_problem());
  const auto statistics = nlohmann::json::parse(whole_->statistics());
  for (const nlohmann::json& warning : statistics.at("warnings"))
    setup_.warnings.push_back(warning);
  if (core::os::environment("KEEL_VERBOSE") != "1") return;
  const std::string precision = statistics.at("precision");
  std::fprintf(stderr, "keel %s: running %s on %s in %s\n", keel_version(), model.path().c_str(),
               whole_->engine().device().c_str(), precision.c_str());
}

// If that fixes every input, a plan tells the outputs' sizes.
void Inference::fix_sizes() {
  if (setup_.sizes.by_name.empty() && setup_.sizes.by_denotation.empty()) return;
  std::vector<Shape> shapes;
  for (auto& [name, info] : description_->inputs) {
    for (size_t axis = 0; axis < info.shape.size(); ++axis) {
      const std::optional size = overridden(setup_.sizes, info.names[axis], info.denotations[axis]);
      if (!size) continue;
      if (info.shape[axis] >= 0 && info.shape[axis] != *size)
        throw Error(KEEL_INVALID_INPUT, "axis " + std::to_string(axis) + " of input \"" + name +
                                            "\" has a fixed size, which is not its override");
      info.shape[axis] = *size;
      info.names[axis] = "";
    }
    if (info.has_shape && std::ranges::count(info.shape, -1) == 0) shapes.push_back(info.shape);
  }
  if (shapes.size() < description_->inputs.size()) return;
  const nlohmann::json planned = nlohmann::json::parse(whole_->engine().plan(shapes)).at("outputs");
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
  if (!stream()) return;
  whole_->wait();
  const std::scoped_lock lock(mutex_.get());
  for (const auto& [names, engine] : selections_) engine->wait();
}

std::shared_ptr<PooledEngine> Inference::engine_for(std::span<const Wanted> wanted) {
  std::vector<bool> is_wanted(output_names_.size());
  for (const Wanted& output : wanted) is_wanted[position_among(output_names_, output.name)] = true;
  const bool is_selection = !wanted.empty() && std::ranges::count(is_wanted, false) > 0;
  if (!is_selection && whole_->has_run()) return whole_;
  std::vector<std::string> names;
  for (size_t i = 0; i < is_wanted.size(); ++i)
    if (is_wanted[i]) names.push_back(output_names_[i]);

  const std::scoped_lock lock(mutex_.get());
  if (std::shared_ptr engine = is_selection ? selection_of(names) : nullptr) return engine;
  // Until now the whole engine has needed the file's weights too. Its first run frees them.
  const core::os::ForkScope forks(core::os::Forks::Forbidden);
  if (selectable_) selectable_->unload();
  return whole_;
}

std::shared_ptr<PooledEngine> Inference::selection_of(const std::vector<std::string>& names) {
  if (const auto found = selections_.find(names); found != selections_.end()) return found->second;
  std::shared_ptr<PooledEngine> engine;
  if (const std::optional<Model> model = selectable_ ? selectable_->get() : std::nullopt)
    engine =
        std::make_shared<PooledEngine>(model->select_outputs(names), options_, cache_file(names));
  const core::os::ForkScope forks(core::os::Forks::Forbidden);
  if (engine) selections_[names] = engine;
  if (!engine || selections_.size() == kMostSelections) selectable_.reset();
  return engine;
}

bool Inference::give_up_selections(const PooledEngine& failed) {
  wait();
  const std::scoped_lock lock(mutex_.get());
  const bool was_alone =
      &failed == whole_.get() ? selections_.empty() : selections_.size() == 1 && !whole_->has_run();
  if (was_alone) return false;
  const core::os::ForkScope forks(core::os::Forks::Forbidden);
  selectable_.reset();
  selections_.clear();
  return true;
}

void Inference::run(const std::vector<Tensor>& inputs, const std::vector<std::string>& names,
                    std::span<Wanted> wanted, bool waits) {
  const std::vector<Tensor> fed = with_scalars(inputs, names, *description_);
  const Request request{fed, names, wanted, stream(), waits};
  std::shared_ptr<PooledEngine> engine = engine_for(wanted);
  try {
    return engine->run(request);
  } catch (const Error& error) {
    if (error.code() != KEEL_OUT_OF_MEMORY || !give_up_selections(*engine)) throw;
  }
  engine = whole_;  // The one that failed frees its weights.
  engine->run(request);
}

}  // namespace keel::ort
