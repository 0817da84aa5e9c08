#include <algorithm>

#include "runtime/handles.h"
#include "runtime/options.h"
#include "runtime/reports.h"

using namespace keel::core;

struct keel_options : Options {};

struct keel_model {
  Model model;
  std::vector<Extents> input_shapes;
};

struct keel_engine {
  std::shared_ptr<Engine> engine;
  std::string device;
};

struct keel_session {
  Session session;
};

namespace {

template <typename T, typename Make>
keel_status* hand_out(T** result, const Make& make) {
  return guarded([&] {
    T*& target = required(result, "result");
    target = make();
  });
}

std::shared_ptr<ModelSource> source_of(const char* path, std::optional<std::string> weights = {}) {
  return std::make_shared<ModelSource>(path, std::move(weights));
}

char* copy_of(const std::string& text) {
  char* copy = new char[text.size() + 1]();
  std::ranges::copy(text, copy);
  return copy;
}

keel_model* model_of(std::unique_ptr<ModelFile> file) {
  keel_model loaded{Model(std::move(file)), {}};
  for (const Declaration& input : loaded.model.summary.inputs) {
    Extents& shape = loaded.input_shapes.emplace_back();
    if (input.shape)
      for (const Declaration::Size& size : *input.shape)
        shape.push_back(std::max<int64_t>(size.value, -1));
  }
  return new keel_model(std::move(loaded));
}

const Declaration* input_at(const keel_model* model, size_t index) {
  return index < keel_model_input_count(model) ? &model->model.summary.inputs[index] : nullptr;
}

void require_count(size_t given, const std::vector<Declaration>& declared, const char* what) {
  if (given != declared.size())
    fail(Code::InvalidInput, "the model has {} {}, not {}", declared.size(), what, given);
}

}  // namespace

void keel_string_free(char* text) { delete[] text; }

keel_status* keel_options_create(keel_options** options) {
  return hand_out(options, [] { return new keel_options; });
}

keel_status* keel_options_set(keel_options* options, const char* key, const char* value) {
  return guarded(
      [&] { required(options, "options").set(&required(key, "key"), &required(value, "value")); });
}

void keel_options_free(keel_options* options) { delete options; }

keel_status* keel_inspect(const char* path, char** report) {
  return hand_out(report, [&] {
    return copy_of(inspection_report(read_model(source_of(&required(path, "path")))->summary()));
  });
}

keel_status* keel_model_load(const char* path, keel_model** model) {
  return hand_out(model, [&] { return model_of(read_model(source_of(&required(path, "path")))); });
}

keel_status* keel_model_load_darknet(const char* config_path, const char* weights_path,
                                     keel_model** model) {
  return hand_out(model, [&] {
    return model_of(read_model(
        source_of(&required(config_path, "config_path"), &required(weights_path, "weights_path"))));
  });
}

size_t keel_model_input_count(const keel_model* model) { return model->input_shapes.size(); }

const char* keel_model_input_name(const keel_model* model, size_t index) {
  return input_at(model, index) ? input_at(model, index)->name.c_str() : nullptr;
}

keel_dtype keel_model_input_dtype(const keel_model* model, size_t index) {
  return input_at(model, index) ? static_cast<keel_dtype>(*input_at(model, index)->dtype)
                                : keel_dtype();
}

size_t keel_model_input_rank(const keel_model* model, size_t index) {
  return input_at(model, index) ? model->input_shapes[index].size() : 0;
}

const int64_t* keel_model_input_shape(const keel_model* model, size_t index) {
  return input_at(model, index) ? model->input_shapes[index].data() : nullptr;
}

const int64_t* keel_model_input_usual_shape(const keel_model* model, size_t index) {
  const Declaration* input = input_at(model, index);
  return input && !input->usual_shape.empty() ? input->usual_shape.data()
                                              : keel_model_input_shape(model, index);
}

size_t keel_model_output_count(const keel_model* model) {
  return model->model.summary.outputs.size();
}

const char* keel_model_output_name(const keel_model* model, size_t index) {
  const std::vector<Declaration>& outputs = model->model.summary.outputs;
  return index < outputs.size() ? outputs[index].name.c_str() : nullptr;
}

void keel_model_free(keel_model* model) { delete model; }

keel_status* keel_engine_create(const keel_model* model, const keel_options* options,
                                keel_engine** engine) {
  return hand_out(engine, [&] {
    const Options chosen = options ? *options : keel_options();
    const auto made = std::make_shared<Engine>(required(model, "model").model, open_backend(chosen),
                                               chosen.memory);
    return new keel_engine{made, made->backend().name()};
  });
}

const char* keel_engine_device(const keel_engine* engine) { return engine->device.c_str(); }

keel_status* keel_engine_plan(const keel_engine* engine, const int64_t* const* shapes,
                              const size_t* ranks, size_t input_count, char** report) {
  return hand_out(report, [&] {
    Engine& planner = *required(engine, "engine").engine;
    const std::vector<Declaration>& inputs = planner.model().summary.inputs;
    require_count(input_count, inputs, "inputs");
    Feed feed;
    for (size_t i = 0; i < input_count; ++i)
      feed[inputs[i].name] = {*inputs[i].dtype, checked_shape((&required(shapes, "shapes"))[i],
                                                              (&required(ranks, "ranks"))[i])};
    planner.model().check(feed);
    return copy_of(plan_report(planner, planner.forecast(feed)));
  });
}

void keel_engine_free(keel_engine* engine) { delete engine; }

keel_status* keel_session_create(const keel_engine* engine, keel_session** session) {
  return hand_out(session,
                  [&] { return new keel_session{Session(required(engine, "engine").engine)}; });
}

keel_status* keel_session_run(keel_session* session, const char* const* names,
                              const keel_tensor* const* inputs, size_t input_count,
                              keel_tensor** outputs, size_t output_count) {
  return guarded([&] {
    const ModelSummary& summary = required(session, "session").session.engine().model().summary;
    require_count(output_count, summary.outputs, "outputs");
    if (!names) require_count(input_count, summary.inputs, "inputs");
    if (input_count > 0) required(inputs, "inputs");
    if (output_count > 0) required(outputs, "outputs");
    Feed feed;
    for (size_t i = 0; i < input_count; ++i) {
      const Tensor& tensor = required(inputs[i], "inputs").tensor;
      const std::string name = names ? &required(names[i], "names") : summary.inputs[i].name;
      if (!feed.emplace(name, Fed{tensor.dtype(), tensor.shape(), &tensor}).second)
        fail(Code::InvalidInput, "input \"{}\" is given twice", name);
    }
    std::vector<std::unique_ptr<keel_tensor>> results;
    for (Tensor& result : session->session.run(feed))
      results.push_back(std::make_unique<keel_tensor>(
          NamedTensor{summary.outputs[results.size()].name, std::move(result)}));
    for (size_t i = 0; i < output_count; ++i) outputs[i] = results[i].release();
  });
}

keel_status* keel_session_time(keel_session* session, double* milliseconds) {
  return guarded([&] {
    double& result = required(milliseconds, "milliseconds");
    result = required(session, "session").session.time();
  });
}

keel_status* keel_session_profile(keel_session* session, char** report) {
  return hand_out(report, [&] {
    return copy_of(profile_report(required(session, "session").session.profile()));
  });
}

keel_status* keel_session_statistics(const keel_session* session, char** report) {
  return hand_out(report, [&] {
    return copy_of(statistics_report(required(session, "session").session.engine()));
  });
}

void keel_session_free(keel_session* session) { delete session; }
