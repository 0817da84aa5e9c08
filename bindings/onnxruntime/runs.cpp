// Runs, with their options and bindings.
#include <algorithm>

#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

using Names = const char* const*;

class RunOptions {
 public:
  // Another thread may set or clear it during a run.
  Cancellation cancellation() const {
    const BriefLock lock(mutex_);
    return cancellation_;
  }
  void resume() {
    const BriefLock lock(mutex_);
    cancellation_ = Cancellation();
  }

  int severity = -1;
  int verbosity = 0;
  std::string tag;
  bool waits = true;

 private:
  mutable std::mutex mutex_;
  Cancellation cancellation_;
};

void run(LoadedSession& session, const RunOptions* options, const std::vector<Tensor>& inputs,
         const std::vector<std::string>& names, std::span<Wanted> wanted) {
  if (wanted.empty()) fail(kInvalidArgument, "at least one output must be asked for");
  std::optional<Cancellation::Scope> scope;
  if (options) scope.emplace(options->cancellation());
  session.inference.run(inputs, names, wanted, !options || options->waits);
}

Value value_of(const LoadedSession& session, const Tensor& tensor) {
  return {tensor, tensor.is_on_device() ? session.memory : MemoryInfo()};
}

void run_named(LoadedSession& session, const RunOptions* options, Names input_names,
               const Value* const* inputs, size_t input_count, Names output_names,
               size_t output_count, Value** outputs) {
  std::vector<Tensor> tensors;
  std::vector<std::string> names;
  for (const Value* input : list_of(inputs, input_count))
    tensors.push_back(Argument<const Value&>::from(input).tensor);
  for (const char* name : list_of(input_names, input_count)) names.push_back(text_of(name));
  std::vector<Wanted> wanted;
  for (const Value* output : list_of(outputs, output_count))
    wanted.push_back(
        {Argument<std::string_view>::from(list_of(output_names, output_count)[wanted.size()]),
         output ? std::optional(output->tensor) : std::nullopt});
  run(session, options, tensors, names, wanted);

  std::vector<std::unique_ptr<Value>> made(output_count);
  for (size_t i = 0; i < output_count; ++i)
    if (!outputs[i]) made[i] = std::make_unique<Value>(value_of(session, *wanted[i].tensor));
  for (size_t i = 0; i < output_count; ++i)
    if (made[i]) outputs[i] = made[i].release();
}

// As in ONNX Runtime, the client keeps every argument until it is called back.
void add_async_entry(Table& table) {
  table.add("RunAsync",
            [](LoadedSession& session, const RunOptions* options, Names input_names,
               const Value* const* inputs, size_t input_count, Names output_names,
               size_t output_count, Value** outputs, RunCallback callback, void* param) {
              if (!callback) fail(kInvalidArgument, "the callback is null");
              session.async_runs.get().push([=, &session] {
                Status* status = nullptr;
                try {
                  run_named(session, options, input_names, inputs, input_count, output_names,
                            output_count, outputs);
                } catch (...) {
                  status = current_status();
                }
                callback(param, outputs, status ? 0 : output_count, status);
              });
            });
}

struct Binding {
  struct Bound {
    std::string name;
    std::optional<Value> value;
    // Where a run makes the value: the first, and any that gives it another shape.
    std::optional<MemoryInfo> made_in;
  };

  static void bind(std::vector<Bound>& all, Bound bound,
                   std::initializer_list<const std::vector<Port>*> ports) {
    const auto has_name = [&](const std::vector<Port>* list) {
      return std::ranges::count(*list, bound.name, &Port::name) > 0;
    };
    if (std::ranges::none_of(ports, has_name))
      fail(kInvalidArgument, "the model has no \"" + bound.name + "\" to bind");
    const auto old = std::ranges::find(all, bound.name, &Bound::name);
    (old == all.end() ? all.emplace_back() : *old) = std::move(bound);
  }

  const LoadedSession& session;
  std::vector<Bound> inputs;
  std::vector<Bound> outputs;
};

Value copy_in(const MemoryInfo& memory, const Tensor& tensor) {
  const Tensor copy = memory.make(tensor.dtype(), tensor.shape());
  tensor.copy_to(copy);
  return {copy, memory};
}

// ONNX Runtime moves an input to the session's device as it binds it, so the client may refill its
// buffer at once. One that is there already is read by each run.
Value as_bound(const LoadedSession& session, const Value& input) {
  const bool is_there = session.inference.gpu() < 0 || input.tensor.is_on_device();
  return is_there ? input : copy_in({}, input.tensor);
}

void run_bound(LoadedSession& session, const RunOptions* options, Binding& binding) {
  std::vector<Tensor> tensors;
  std::vector<std::string> names;
  for (const Binding::Bound& input : binding.inputs) {
    tensors.push_back(input.value->tensor);
    names.push_back(input.name);
  }
  std::vector<Wanted> wanted;
  wanted.reserve(binding.outputs.size());
  for (const Binding::Bound& output : binding.outputs)
    wanted.push_back(
        {output.name, output.value ? std::optional(output.value->tensor) : std::nullopt,
         output.made_in && output.made_in->is_on_device(), output.made_in.has_value()});
  run(session, options, tensors, names, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) {
    auto& [name, value, made_in] = binding.outputs[i];
    const Tensor& result = *wanted[i].tensor;
    if (!made_in || (value && value->shape == result.shape())) continue;
    value = made_in->is_pinned() ? copy_in(*made_in, result) : value_of(session, result);
  }
}

void add_binding_entries(Table& table) {
  table.add("CreateIoBinding",
            [](LoadedSession& session, Binding*& out) { out = new Binding{session, {}, {}}; });
  table.add_release<Binding>("ReleaseIoBinding");
  table.add("BindInput", [](Binding& binding, const char* name, const Value& value) {
    const Description& model = binding.session.inference.description();
    Binding::bind(binding.inputs, {text_of(name), as_bound(binding.session, value)},
                  {&model.inputs, &model.optional_inputs});
  });
  table.add("BindOutput", [](Binding& binding, const char* name, const Value& value) {
    Binding::bind(binding.outputs, {text_of(name), value},
                  {&binding.session.inference.description().outputs});
  });
  table.add("BindOutputToDevice", [](Binding& binding, const char* name, const MemoryInfo& memory) {
    Binding::bind(binding.outputs,
                  {text_of(name), std::nullopt, binding.session.memory_for(memory)},
                  {&binding.session.inference.description().outputs});
  });
  table.add_plain(
      "ClearBoundInputs", +[](Binding* binding) {
        if (binding) binding->inputs.clear();
      });
  table.add_plain(
      "ClearBoundOutputs", +[](Binding* binding) {
        if (binding) binding->outputs.clear();
      });
  table.add("SynchronizeBoundInputs",
            [](const Binding& binding) { binding.session.inference.synchronize(); });
  table.add("SynchronizeBoundOutputs",
            [](const Binding& binding) { binding.session.inference.wait(); });
  table.add("RunWithBinding", [](LoadedSession& session, const RunOptions* options,
                                 Binding& binding) { run_bound(session, options, binding); });
  table.add("GetBoundOutputNames", [](const Binding& binding, Allocator& allocator, char*& text,
                                      size_t*& lengths, size_t& count) {
    std::string joined;
    lengths = allocate_array<size_t>(allocator, binding.outputs.size());
    count = 0;
    for (const Binding::Bound& output : binding.outputs) {
      joined += output.name;
      lengths[count++] = output.name.size();
    }
    text = count == 0 ? nullptr : copy_text(allocator, joined);
  });
  table.add("GetBoundOutputValues",
            [](const Binding& binding, Allocator& allocator, Value**& values, size_t& count) {
              for (const Binding::Bound& output : binding.outputs)
                if (!output.value)
                  fail(kInvalidArgument, "no run has made output \"" + output.name + "\" yet");
              values = allocate_array<Value*>(allocator, binding.outputs.size());
              count = 0;
              for (const Binding::Bound& output : binding.outputs)
                values[count++] = new Value(*output.value);
            });
}

void add_run_option_entries(Table& table) {
  table.add("CreateRunOptions", [](RunOptions*& out) { out = new RunOptions; });
  table.add_release<RunOptions>("ReleaseRunOptions");
  table.add("RunOptionsSetTerminate",
            [](RunOptions& options) { options.cancellation().request(); });
  table.add("RunOptionsUnsetTerminate", [](RunOptions& options) { options.resume(); });
  table.add("RunOptionsSetRunLogSeverityLevel",
            [](RunOptions& options, int level) { options.severity = level; });
  table.add("RunOptionsGetRunLogSeverityLevel",
            [](const RunOptions& options, int& level) { level = options.severity; });
  table.add("RunOptionsSetRunLogVerbosityLevel",
            [](RunOptions& options, int level) { options.verbosity = level; });
  table.add("RunOptionsGetRunLogVerbosityLevel",
            [](const RunOptions& options, int& level) { level = options.verbosity; });
  table.add("RunOptionsSetRunTag",
            [](RunOptions& options, const char* tag) { options.tag = tag ? tag : ""; });
  table.add("RunOptionsGetRunTag",
            [](const RunOptions& options, const char*& tag) { tag = options.tag.c_str(); });
  table.add("AddRunConfigEntry",
            [](RunOptions& options, std::string_view key, std::string_view value) {
              if (key == "disable_synchronize_execution_providers") options.waits = value != "1";
            });
}

}  // namespace

void add_run_entries(Table& table) {
  add_async_entry(table);
  add_binding_entries(table);
  add_run_option_entries(table);
  table.add("Run", [](LoadedSession& session, const RunOptions* options, Names input_names,
                      const Value* const* inputs, size_t input_count, Names output_names,
                      size_t output_count, Value** outputs) {
    run_named(session, options, input_names, inputs, input_count, output_names, output_count,
              outputs);
  });
}

}  // namespace keel::ort
