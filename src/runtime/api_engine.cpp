#include <algorithm>

#include "base/byte_size.h"
#include "base/limits.h"
#include "import/onnx/output_selection.h"
#include "runtime/handles.h"
#include "runtime/isolation/isolated_engine.h"
#include "runtime/reports.h"
#include "runtime/row_delivery.h"

using namespace keel::core;

struct keel_options : Options {};

struct keel_budget {
  std::shared_ptr<Budget> budget;
};

struct keel_model {
  Model model;
  EngineFile file;
  std::vector<Extents> input_shapes;
};

struct keel_engine {
  std::unique_ptr<EngineService> service;
  std::shared_ptr<const ModelSummary> summary;
  Sections options;
  std::weak_ptr<const ModelSource> source;
  std::string device;
};

struct keel_session {
  std::unique_ptr<SessionService> service;
  std::shared_ptr<const ModelSummary> summary;
};

namespace {

template <typename T, typename Make>
keel_status* hand_out(T** result, const Make& make) {
  return guarded_work([&] {
    T*& target = required(result, "result");
    target = make();
  });
}

// Freeing a graph recurses, as building it does.
template <typename T>
void dispose(T* handle) {
  const auto free = [&] {
    const os::ForkScope forks(os::Forks::Forbidden);
    delete std::exchange(handle, nullptr);
  };
  if (handle) keel_status_free(guarded([&] { os::with_ample_stack(free); }));
  free();
}

char* copy_of(const std::string& text) {
  char* copy = new char[text.size() + 1]();
  std::ranges::copy(text, copy);
  return copy;
}

std::string_view bytes_at(const void* first, size_t count, const char* argument) {
  return {count > 0 ? &required(static_cast<const char*>(first), argument) : "", count};
}

keel_model* model_of(EngineFile file) {
  keel_model loaded{Model(read_model(file.source)), std::move(file), {}};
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

Argument argument_of(const keel_tensor& given) {
  return {given.tensor.dtype(), given.tensor.shape(), &given.tensor, given.is_on_device,
          !given.is_borrowed};
}

Feed feed_of(const ModelSummary& summary, const char* const* names,
             const keel_tensor* const* inputs, size_t count) {
  if (!names) require_count(count, summary.inputs, "inputs");
  if (count > 0) required(inputs, "inputs");
  Feed feed;
  for (size_t i = 0; i < count; ++i) {
    const std::string name = names ? &required(names[i], "names") : summary.inputs[i].name;
    if (!feed.emplace(name, argument_of(required(inputs[i], "inputs"))).second)
      fail(Code::InvalidInput, "input \"{}\" is given twice", name);
  }
  return feed;
}

Feed feed_of_shapes(const keel_engine* engine, const int64_t* const* shapes, const size_t* ranks,
                    size_t count) {
  const std::vector<Declaration>& inputs = required(engine, "engine").summary->inputs;
  require_count(count, inputs, "inputs");
  Feed feed;
  for (size_t i = 0; i < count; ++i)
    feed[inputs[i].name] = {*inputs[i].dtype, checked_shape((&required(shapes, "shapes"))[i],
                                                            (&required(ranks, "ranks"))[i])};
  return feed;
}

const ModelSummary& summary_for(keel_session* session, keel_tensor** outputs, size_t count) {
  const ModelSummary& summary = *required(session, "session").summary;
  require_count(count, summary.outputs, "outputs");
  if (count > 0) required(outputs, "outputs");
  return summary;
}

// Hands out the outputs that the caller gave no tensor for.
void run(keel_session& session, const Feed& feed, RunOptions run_options, keel_tensor** outputs) {
  const std::vector<Declaration>& declared = session.summary->outputs;
  run_options.outputs.resize(declared.size());
  run_options.check_apart(feed);
  std::vector<Tensor> tensors = session.service->run(feed, run_options);
  ensure(tensors.size() == declared.size(), "a run gives every output");
  std::vector<std::unique_ptr<keel_tensor>> made(declared.size());
  for (size_t i = 0; i < made.size(); ++i)
    if (!run_options.outputs[i].tensor)
      made[i] = std::make_unique<keel_tensor>(NamedTensor{declared[i].name, std::move(tensors[i])},
                                              run_options.outputs[i].is_on_device);
  for (size_t i = 0; i < made.size(); ++i)
    if (made[i]) outputs[i] = made[i].release();
}

keel_status* run_placed(keel_session* session, const char* const* names,
                        const keel_tensor* const* inputs, size_t input_count, keel_tensor** outputs,
                        const bool* on_device, size_t output_count, RunOptions run_options) {
  // This handle is another stream on each thread, and a call from a small stack moves to a new
  // thread. Such a call waits for the caller's stream first, and then for its own run.
  constexpr uintptr_t kStreamPerThread = 2;
  if (session && reinterpret_cast<uintptr_t>(run_options.stream) == kStreamPerThread &&
      !os::has_ample_stack()) {
    if (keel_status* failure = guarded([&] { session->service->await_stream(run_options.stream); }))
      return failure;
    run_options.is_enqueued = false;
  }
  return guarded_work([&] {
    const ModelSummary& summary = summary_for(session, outputs, output_count);
    run_options.outputs.resize(output_count);
    for (size_t i = 0; i < output_count; ++i)
      run_options.outputs[i] = outputs[i] ? argument_of(*outputs[i])
                                          : Argument{.is_on_device = on_device && on_device[i]};
    run(*session, feed_of(summary, names, inputs, input_count), std::move(run_options), outputs);
  });
}

}  // namespace

void keel_string_free(char* text) { delete[] text; }

keel_status* keel_options_create(keel_options** options) {
  return guarded([&] {
    keel_options*& result = required(options, "result");
    result = new keel_options;
  });
}

keel_status* keel_options_set(keel_options* options, const char* key, const char* value) {
  return guarded(
      [&] { required(options, "options").set(&required(key, "key"), &required(value, "value")); });
}

keel_status* keel_options_add_sample(keel_options* options, const char* const* names,
                                     const keel_tensor* const* inputs, size_t input_count) {
  return guarded([&] {
    Sample sample;
    for (size_t i = 0; i < input_count; ++i) {
      const Tensor& tensor = on_host((&required(inputs, "inputs"))[i]).tensor;
      sample.push_back(
          {names ? &required(names[i], "names") : "", tensor.converted(tensor.dtype())});
    }
    required(options, "options").samples.push_back(std::move(sample));
  });
}

keel_status* keel_options_share_budget(keel_options* options, const keel_budget* budget) {
  return guarded([&] {
    const std::shared_ptr<Budget>& shared = required(budget, "budget").budget;
    required(options, "options").set("memory", std::to_string(*shared->limit()));
    options->shared_budget = shared;
  });
}

keel_status* keel_budget_create(const char* size, keel_budget** budget) {
  return guarded([&] {
    keel_budget*& result = required(budget, "budget");
    result = new keel_budget{std::make_shared<Budget>(parse_byte_size(&required(size, "size")))};
  });
}

size_t keel_budget_held_bytes(const keel_budget* budget) { return budget->budget->held_bytes(); }

void keel_budget_free(keel_budget* budget) { delete budget; }

void keel_options_free(keel_options* options) { delete options; }

keel_status* keel_inspect(const char* path, char** report) {
  return hand_out(report, [&] {
    const auto source = open_model(&required(path, "path")).source;
    return copy_of(inspection_report(read_model(source)->summary()));
  });
}

keel_status* keel_model_load(const char* path, keel_model** model) {
  return hand_out(model, [&] { return model_of(open_model(&required(path, "path"))); });
}

keel_status* keel_model_load_darknet(const char* config_path, const char* weights_path,
                                     keel_model** model) {
  return hand_out(model, [&] {
    return model_of(
        open_model(&required(config_path, "config_path"), &required(weights_path, "weights_path")));
  });
}

keel_status* keel_model_parse(const void* onnx, size_t bytes, const keel_model* const* callees,
                              size_t callee_count, keel_model** model) {
  return hand_out(model, [&] {
    EngineFile file{ModelSource::in_memory(bytes_at(onnx, bytes, "onnx"))};
    for (size_t i = 0; i < callee_count; ++i) {
      const EngineFile& callee = required((&required(callees, "callees"))[i], "callees").file;
      if (callee.source->call_depth() == limits::kCallDepth)
        fail(Code::Unsupported, "models may call others at most {} deep", limits::kCallDepth);
      file.source->callees.push_back(callee.source);
      file.sections.insert(callee.sections.begin(), callee.sections.end());
    }
    return model_of(std::move(file));
  });
}

keel_status* keel_model_parse_with_data(const void* onnx, size_t bytes, const char* folder,
                                        const char* const* locations, const void* const* contents,
                                        const size_t* sizes, size_t file_count,
                                        keel_model** model) {
  return hand_out(model, [&] {
    const auto source = ModelSource::in_memory(bytes_at(onnx, bytes, "onnx"), folder ? folder : "");
    for (size_t i = 0; i < file_count; ++i)
      source->add_side_file(&required((&required(locations, "locations"))[i], "locations"),
                            bytes_at((&required(contents, "contents"))[i],
                                     (&required(sizes, "sizes"))[i], "contents"));
    return model_of({source});
  });
}

keel_status* keel_model_select_outputs(const keel_model* model, const char* const* names,
                                       size_t count, keel_model** selected) {
  return hand_out(selected, [&] {
    const auto& [source, sections] = required(model, "model").file;
    std::vector<std::string> outputs(count);
    for (size_t i = 0; i < count; ++i)
      outputs[i] = &required((&required(names, "names"))[i], "names");
    return model_of({onnx::select_outputs(*source, outputs), sections});
  });
}

keel_status* keel_model_hash(const keel_model* model, uint64_t* hash) {
  return guarded([&] { required(hash, "hash") = hash_of(required(model, "model").file); });
}

keel_status* keel_model_inspect(const keel_model* model, char** report) {
  return hand_out(report, [&] {
    const Model& loaded = required(model, "model").model;
    return copy_of(
        model_report(loaded.summary, loaded.graph ? &*loaded.graph : nullptr, model->file));
  });
}

keel_status* keel_inspect_system(char** report) {
  return hand_out(report, [] { return copy_of(system_report()); });
}

keel_status* keel_inspect_gpu(char** report) {
  return hand_out(report, [] { return copy_of(gpu_report()); });
}

const char* keel_model_path(const keel_model* model) { return model->file.source->path.c_str(); }

keel_status* keel_model_attachment(const keel_model* model, const char* name, const char** content,
                                   size_t* bytes) {
  return guarded([&] {
    const char*& first = required(content, "content");
    size_t& size = required(bytes, "bytes");
    const std::string* found =
        required(model, "model").file.source->attachments.find(&required(name, "name"));
    first = found ? found->c_str() : nullptr;
    size = found ? found->size() : 0;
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

void keel_model_free(keel_model* model) { dispose(model); }

keel_status* keel_engine_create(const keel_model* model, const keel_options* options,
                                keel_engine** engine) {
  return hand_out(engine, [&] {
    const Model& imported = required(model, "model").model;
    const auto& [source, sections] = model->file;
    Options chosen = options ? *options : keel_options();
    chosen.inherit(sections);
    keel_engine made{chosen.isolate ? make_isolated_engine(source, chosen, {find_worker()})
                                    : make_local_engine(imported, open_backend(chosen), chosen),
                     std::make_shared<ModelSummary>(imported.summary),
                     chosen.to_save(),
                     source,
                     {}};
    made.device = made.service->device();
    return new keel_engine(std::move(made));
  });
}

const char* keel_engine_device(const keel_engine* engine) { return engine->device.c_str(); }

keel_status* keel_engine_plan(const keel_engine* engine, const int64_t* const* shapes,
                              const size_t* ranks, size_t input_count, char** report) {
  return hand_out(report, [&] {
    const Feed feed = feed_of_shapes(engine, shapes, ranks, input_count);
    return copy_of(engine->service->plan(feed));
  });
}

keel_status* keel_engine_prepare(const keel_engine* engine, const int64_t* const* shapes,
                                 const size_t* ranks, size_t input_count) {
  return guarded_work([&] {
    const Feed feed = feed_of_shapes(engine, shapes, ranks, input_count);
    engine->service->prepare(feed);
  });
}

keel_status* keel_tensor_create_pinned(const keel_engine* engine, keel_dtype dtype,
                                       const int64_t* shape, size_t rank, keel_tensor** tensor) {
  return guarded_work([&] {
    EngineService& service = *required(engine, "engine").service;
    const auto allocate = [&](int64_t bytes) { return service.allocate_pinned(bytes); };
    give_allocated(dtype, shape, rank, allocate, tensor);
  });
}

keel_status* keel_engine_save(const keel_engine* engine, const keel_model* model,
                              const char* path) {
  return guarded_work([&] {
    EngineFile file{required(model, "model").file.source, required(engine, "engine").options};
    if (engine->source.lock() != file.source)
      fail(Code::InvalidInput, "the engine was not made from this model");
    file.sections.merge(engine->service->to_save());
    write_engine(file, &required(path, "path"));
  });
}

void keel_engine_free(keel_engine* engine) { dispose(engine); }

keel_status* keel_session_create(const keel_engine* engine, keel_session** session) {
  return hand_out(session, [&] {
    return new keel_session{required(engine, "engine").service->open_session(), engine->summary};
  });
}

keel_status* keel_session_run(keel_session* session, const char* const* names,
                              const keel_tensor* const* inputs, size_t input_count,
                              keel_tensor** outputs, size_t output_count) {
  return guarded_work([&] {
    const ModelSummary& summary = summary_for(session, outputs, output_count);
    run(*session, feed_of(summary, names, inputs, input_count), {}, outputs);
  });
}

keel_status* keel_session_run_by_rows(keel_session* session, const char* const* names,
                                      const keel_tensor* const* inputs, size_t input_count,
                                      keel_row_sink sink, void* context) {
  return guarded_work([&] {
    const ModelSummary& summary = *required(session, "session").summary;
    RowDelivery delivery(&required(sink, "sink"), context, summary.outputs.size());
    const std::vector<Tensor> outputs =
        session->service->run(feed_of(summary, names, inputs, input_count),
                              {.outputs = std::vector<Argument>(summary.outputs.size()),
                               .progress = std::bind_front(&RowDelivery::advance, &delivery)});
    for (size_t i = 0; i < outputs.size(); ++i) delivery.advance(i, outputs[i], outputs[i].bytes());
  });
}

keel_status* keel_session_run_into(keel_session* session, const char* const* names,
                                   const keel_tensor* const* inputs, size_t input_count,
                                   keel_tensor** outputs, size_t output_count, void* cuda_stream) {
  return keel_session_run_placed(session, names, inputs, input_count, outputs, nullptr,
                                 output_count, cuda_stream);
}

keel_status* keel_session_run_placed(keel_session* session, const char* const* names,
                                     const keel_tensor* const* inputs, size_t input_count,
                                     keel_tensor** outputs, const bool* on_device,
                                     size_t output_count, void* cuda_stream) {
  return run_placed(session, names, inputs, input_count, outputs, on_device, output_count,
                    {.stream = cuda_stream});
}

keel_status* keel_session_enqueue(keel_session* session, const char* const* names,
                                  const keel_tensor* const* inputs, size_t input_count,
                                  keel_tensor** outputs, const bool* on_device, size_t output_count,
                                  void* cuda_stream) {
  return run_placed(session, names, inputs, input_count, outputs, on_device, output_count,
                    {.stream = cuda_stream, .is_enqueued = true});
}

keel_status* keel_session_wait(keel_session* session) {
  return guarded_work([&] { required(session, "session").service->wait(); });
}

keel_status* keel_session_time(keel_session* session, double* milliseconds) {
  return guarded_work([&] {
    double& result = required(milliseconds, "milliseconds");
    result = required(session, "session").service->time();
  });
}

keel_status* keel_session_time_run(keel_session* session, const char* const* names,
                                   const keel_tensor* const* inputs, size_t input_count,
                                   double* milliseconds) {
  return guarded_work([&] {
    double& result = required(milliseconds, "milliseconds");
    const Feed feed = feed_of(*required(session, "session").summary, names, inputs, input_count);
    result = session->service->time_run(feed);
  });
}

keel_status* keel_session_profile(keel_session* session, char** report) {
  return hand_out(report, [&] { return copy_of(required(session, "session").service->profile()); });
}

keel_status* keel_session_statistics(const keel_session* session, char** report) {
  return hand_out(report,
                  [&] { return copy_of(required(session, "session").service->statistics()); });
}

void keel_session_free(keel_session* session) { dispose(session); }
