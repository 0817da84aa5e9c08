// keel._native: models, engines and sessions. The package's own classes wrap these.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "onnxruntime/inference.h"
#include "python/arrays.h"
#include "python/exchange.h"
#include "python/guarded.h"
#include "vision/video/source.h"

namespace keel::python {
namespace {

using Names = std::vector<std::string>;
using WithoutGil = nb::call_guard<Unlocked>;

std::vector<Tensor> inputs_of(Borrower& borrower, const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(borrower.input(array));
  return tensors;
}

// Names in a model need not be UTF-8.
nb::str decoded(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

void raise_typed(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("keel.errors").attr("BY_CODE")[keel_code_name(error.code())];
    PyErr_SetObject(type.ptr(), decoded(vision::without_secrets(error.what())).ptr());
  }
}

struct HeldSession : Guarded<Session> {
  using Guarded::Guarded;

  // Repeating a run may read its inputs again.
  std::shared_ptr<std::pair<Borrower, std::vector<Tensor>>> last;

  template <typename Result>
  Result repeat(Result (Session::*method)()) {
    const auto held = last;
    return use(std::mem_fn(method));
  }
};

// Outputs are made on the GPU if an input is there.
nb::list run(HeldSession& session, const nb::list& arrays, const Names& names,
             const nb::list& given, int gpu, uintptr_t stream, const Cancellation* cancellation,
             bool is_enqueued) {
  const auto held = std::make_shared<std::pair<Borrower, std::vector<Tensor>>>(
      Borrower(stream), std::vector<Tensor>());
  const std::vector<Tensor>& inputs = held->second = inputs_of(held->first, arrays);
  Borrower borrower(stream);
  std::vector<std::optional<Tensor>> outputs;
  for (const nb::handle array : given) outputs.push_back(borrower.output(array));
  const std::vector<bool> on_device(outputs.size(),
                                    std::ranges::any_of(inputs, &Tensor::is_on_device));
  const auto work = [&](Session& own) {
    return (own.*(is_enqueued ? &Session::enqueue : &Session::run_into))(
        inputs, outputs, names, reinterpret_cast<void*>(stream), on_device);
  };
  const std::vector<Tensor> results = session.use(work, cancellation);
  session.last = held;
  nb::list list;
  for (size_t i = 0; i < results.size(); ++i)
    list.append(outputs[i] ? nb::object(given[i]) : to_python(results[i], gpu));
  return list;
}

void bind_runtime(nb::module_& module) {
  module.def("version", keel_version);
  module.def("inspect", inspect, WithoutGil());
  module.def("inspect_system", inspect_system, WithoutGil());
  nb::class_<Cancellation>(module, "Cancellation",
                           "Stops the runs that are given it, on request or after a time.")
      .def(nb::init<double>(), nb::arg("seconds") = std::numeric_limits<double>::infinity())
      .def("request", &Cancellation::request);
  module.def("current_stream", current_stream);
  nb::class_<Budget>(module, "Budget")
      .def(nb::init<const std::string&>())
      .def("held_bytes", &Budget::held_bytes);
  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::string&>(), WithoutGil())
      .def(nb::init<const std::string&, const std::string&>(), WithoutGil())
      .def_static("parse",
                  [](const nb::bytes& onnx) { return Model::parse({onnx.c_str(), onnx.size()}); })
      .def("inspect", &Model::inspect);
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* self, const Model& model, const ort::Entries& entries,
             const std::vector<std::pair<nb::list, Names>>& samples,
             const std::optional<Budget>& budget) {
            Options options;
            for (const auto& [key, value] : entries) options.set(key, value);
            if (budget) options.share(*budget);
            for (const auto& [arrays, names] : samples) {
              Borrower borrower;
              options.add_sample(inputs_of(borrower, arrays), names);
            }
            const Unlocked unlocked;
            new (self) Engine(model, options);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("device", &Engine::device)
      .def("plan", &Engine::plan, WithoutGil())
      .def("prepare", &Engine::prepare, WithoutGil())
      .def("save", &Engine::save, WithoutGil());
  nb::class_<HeldSession>(module, "Session")
      .def(nb::init<const Engine&>(), WithoutGil())
      .def("run", run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("wait", [](HeldSession& self) { self.use(std::mem_fn(&Session::wait)); })
      .def("time_ms", [](HeldSession& self) { return self.repeat(&Session::time_ms); })
      .def("profile", [](HeldSession& self) { return self.repeat(&Session::profile); })
      .def("statistics",
           [](HeldSession& self) { return self.use(std::mem_fn(&Session::statistics)); });
}

nb::list describe(const std::vector<ort::Port>& ports) {
  nb::list list;
  for (const auto& [name, info] : ports)
    list.append(nb::make_tuple(name, keel_dtype_name(static_cast<keel_dtype>(info.dtype)),
                               info.shape, info.names));
  return list;
}

// Each of `places` is an array to fill, True for a new one on the GPU, or None for one on the host.
// An array that is `replaceable` gives way to a new one if it has the wrong shape.
nb::list run_named(ort::Inference& inference, const nb::list& arrays, const Names& names,
                   const Names& outputs, const nb::list& places,
                   const std::vector<bool>& replaceable, const Cancellation* cancellation,
                   bool waits) {
  Borrower borrower(reinterpret_cast<uintptr_t>(inference.stream()));
  const std::vector<Tensor> inputs = inputs_of(borrower, arrays);
  std::vector<ort::Wanted> wanted(outputs.size());
  const auto is_given = [&](size_t i) {
    return i < places.size() && !places[i].is_none() && !places[i].is(Py_True);
  };
  for (size_t i = 0; i < outputs.size(); ++i)
    wanted[i] = {outputs[i], is_given(i) ? borrower.output(places[i]) : std::nullopt,
                 i < places.size() && places[i].is(Py_True),
                 i < replaceable.size() && replaceable[i]};
  const std::vector<ort::Wanted> given = places.empty() ? std::vector<ort::Wanted>() : wanted;
  {
    const Unlocked unlocked(cancellation);
    inference.run(inputs, names, wanted, waits);
  }
  nb::list list;
  for (size_t i = 0; i < wanted.size(); ++i)
    list.append(is_given(i) && given[i].tensor->data<std::byte>().data() ==
                                   wanted[i].tensor->data<std::byte>().data()
                    ? nb::object(places[i])
                    : to_python(*wanted[i].tensor, inference.gpu()));
  return list;
}

// These two read a SessionOptions.
ort::Setup setup_of(const std::vector<ort::Provider>& providers, nb::handle options) {
  using Sizes = std::map<std::string, int64_t>;
  return {providers,
          nb::cast<int>(options.attr("intra_op_num_threads")),
          nb::cast<ort::Entries>(options.attr("_entries")),
          {nb::cast<Sizes>(options.attr("_sizes_by_name")),
           nb::cast<Sizes>(options.attr("_sizes_by_denotation"))},
          nb::cast<std::string>(options.attr("_optimised_path"))};
}

ort::GivenWeights weights_of(Borrower& borrower, nb::handle options) {
  ort::GivenWeights weights;
  for (const auto& [location, content] : nb::dict(options.attr("_data_files"))) {
    const std::span bytes = borrower.input(content).data<char>();
    weights.files[nb::cast<std::string>(location)] = {bytes.data(), bytes.size()};
  }
  for (const auto& [name, array] : nb::dict(options.attr("_initializers")))
    weights.initializers.emplace(nb::cast<std::string>(name), borrower.input(array));
  return weights;
}

void bind_inference(nb::module_& module) {
  using Providers = std::vector<std::pair<std::string, ort::Entries>>;
  module.def(
      "available_providers",
      [] {
        const auto [names, warning] = ort::available_providers();
        return std::pair(names, warning);
      },
      WithoutGil());
  module.def("require_provider", ort::require_provider, WithoutGil());
  nb::class_<ort::Inference>(module, "Inference")
      .def("__init__",
           [](ort::Inference* self, const std::string& path, const nb::bytes& onnx,
              const Providers& given, nb::handle options) {
             std::vector<ort::Provider> providers;
             providers.reserve(given.size());
             for (const auto& [name, entries] : given) providers.push_back({name, entries});
             Borrower borrower;
             const ort::ModelLocation location{
                 path, {onnx.c_str(), onnx.size()}, weights_of(borrower, options)};
             ort::Setup setup = setup_of(providers, options);
             const Unlocked unlocked;
             new (self) ort::Inference(location, std::move(setup));
           })
      .def("ports",
           [](const ort::Inference& self) {
             const ort::Description& model = self.description();
             return nb::make_tuple(describe(model.inputs), describe(model.outputs),
                                   describe(model.optional_inputs));
           })
      .def("about", [](const ort::Inference& self) { return self.description().about; })
      .def("metadata", [](const ort::Inference& self) { return self.description().metadata; })
      .def("gpu", &ort::Inference::gpu)
      .def("warnings", &ort::Inference::warnings)
      .def("synchronize", &ort::Inference::synchronize, WithoutGil())
      .def("wait", &ort::Inference::wait, WithoutGil())
      .def("run", run_named, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg());
}

}  // namespace
}  // namespace keel::python

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(keel::python::raise_typed);
  keel::python::Unlocked::end_all_at_exit();
  keel::python::bind_arrays(module);
  keel::python::bind_runtime(module);
  keel::python::bind_inference(module);
  keel::python::bind_pipelines(module);
}
