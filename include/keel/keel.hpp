// Keel's C++20 API: ownership and exceptions over keel.h, whose contracts hold here too.
//
// Options and Session are move-only. Copies of the others share one object.
#ifndef KEEL_KEEL_HPP
#define KEEL_KEEL_HPP

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "keel/keel.h"

namespace keel {

using Shape = std::vector<std::int64_t>;

class KEEL_API Error : public std::runtime_error {
 public:
  Error(keel_code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  keel_code code() const noexcept { return code_; }

 private:
  keel_code code_;
};

// Not part of the API.
namespace detail {

struct Free {
  void operator()(char* text) const { keel_string_free(text); }
  void operator()(keel_status* status) const { keel_status_free(status); }
  void operator()(keel_tensor* tensor) const { keel_tensor_free(tensor); }
  void operator()(keel_options* options) const { keel_options_free(options); }
  void operator()(keel_model* model) const { keel_model_free(model); }
  void operator()(keel_engine* engine) const { keel_engine_free(engine); }
  void operator()(keel_session* session) const { keel_session_free(session); }
  void operator()(keel_budget* budget) const { keel_budget_free(budget); }
  void operator()(keel_jpeg_decoder* decoder) const { keel_jpeg_decoder_free(decoder); }
  void operator()(keel_cancellation* cancellation) const { keel_cancellation_free(cancellation); }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

inline void check(keel_status* result) {
  if (const Owned<keel_status> status{result})
    throw Error(keel_status_code(result), keel_status_message(result));
}

// Calls a function that hands out a T through its last argument.
template <class T, class Function, class... Arguments>
Owned<T> take(Function function, Arguments... arguments) {
  T* result = nullptr;
  check(function(arguments..., &result));
  return Owned<T>(result);
}

struct Feed;

}  // namespace detail

// Dense and row-major, and in host memory unless it is said to be on a GPU.
class Tensor {
 public:
  static Tensor zeros(keel_dtype dtype, const Shape& shape) {
    return Tensor(detail::take<keel_tensor>(keel_tensor_create, dtype, shape.data(), shape.size()));
  }
  // `bytes` must outlive the tensor and its copies.
  static Tensor borrow(keel_dtype dtype, const Shape& shape, std::span<std::byte> bytes) {
    return Tensor(detail::take<keel_tensor>(keel_tensor_borrow, dtype, shape.data(), shape.size(),
                                            bytes.data(), bytes.size()));
  }
  static Tensor borrow_device(keel_dtype dtype, const Shape& shape, void* data, std::size_t bytes) {
    return Tensor(detail::take<keel_tensor>(keel_tensor_borrow_device, dtype, shape.data(),
                                            shape.size(), data, bytes));
  }
  // Its elements are not set.
  static Tensor on_device(int gpu, keel_dtype dtype, const Shape& shape) {
    return Tensor(detail::take<keel_tensor>(keel_tensor_create_device, gpu, dtype, shape.data(),
                                            shape.size()));
  }
  static Tensor pinned_for(int gpu, keel_dtype dtype, const Shape& shape) {
    return Tensor(detail::take<keel_tensor>(keel_tensor_create_pinned_for, gpu, dtype, shape.data(),
                                            shape.size()));
  }
  static Tensor load(const std::string& path) {
    return Tensor(detail::take<keel_tensor>(keel_tensor_load, path.c_str()));
  }

  void save(const std::string& path) const { detail::check(keel_tensor_save(get(), path.c_str())); }
  Tensor cast(keel_dtype dtype) const {
    return Tensor(detail::take<keel_tensor>(keel_tensor_cast, get(), dtype));
  }
  void copy_to(const Tensor& other) const { detail::check(keel_tensor_copy(get(), other.get())); }

  bool is_on_device() const { return keel_tensor_is_on_device(get()); }
  std::string name() const { return keel_tensor_name(get()); }
  keel_dtype dtype() const { return keel_tensor_dtype(get()); }
  Shape shape() const {
    const std::span extents(keel_tensor_shape(get()), keel_tensor_rank(get()));
    return {extents.begin(), extents.end()};
  }
  // The memory as elements of T, which must be the C++ type of dtype(), or std::byte.
  template <class T>
  std::span<T> data() const {
    return {static_cast<T*>(keel_tensor_data(get())), keel_tensor_bytes(get()) / sizeof(T)};
  }

 private:
  friend class Engine;
  friend class JpegDecoder;
  friend class Session;
  friend struct detail::Feed;
  explicit Tensor(detail::Owned<keel_tensor> handle) : handle_(std::move(handle)) {}
  keel_tensor* get() const { return handle_.get(); }

  std::shared_ptr<keel_tensor> handle_;
};

namespace detail {

// Inputs as the C API takes them.
struct Feed {
  Feed(const std::vector<Tensor>& inputs, const std::vector<std::string>& given) {
    if (!given.empty() && given.size() != inputs.size())
      throw Error(KEEL_INVALID_INPUT, std::to_string(given.size()) + " names were given for " +
                                          std::to_string(inputs.size()) + " inputs");
    for (const Tensor& input : inputs) tensors.push_back(input.get());
    for (const std::string& name : given) texts.push_back(name.c_str());
  }
  const char* const* names() const { return texts.empty() ? nullptr : texts.data(); }

  std::vector<const keel_tensor*> tensors;
  std::vector<const char*> texts;
};

// Shapes as the C API takes them.
struct Shapes {
  explicit Shapes(const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      extents.push_back(shape.data());
      ranks.push_back(shape.size());
    }
  }

  std::vector<const std::int64_t*> extents;
  std::vector<std::size_t> ranks;
};

}  // namespace detail

// A memory budget that several engines on one device share.
class Budget {
 public:
  explicit Budget(const std::string& size)
      : handle_(detail::take<keel_budget>(keel_budget_create, size.c_str())) {}

  std::size_t held_bytes() const { return keel_budget_held_bytes(handle_.get()); }

 private:
  friend class Options;
  std::shared_ptr<keel_budget> handle_;
};

class Options {
 public:
  Options& set(const std::string& key, const std::string& value) {
    detail::check(keel_options_set(handle_.get(), key.c_str(), value.c_str()));
    return *this;
  }
  Options& share(const Budget& budget) {
    detail::check(keel_options_share_budget(handle_.get(), budget.handle_.get()));
    return *this;
  }
  // Takes what Session::run does.
  Options& add_sample(const std::vector<Tensor>& inputs,
                      const std::vector<std::string>& names = {}) {
    const detail::Feed feed(inputs, names);
    detail::check(
        keel_options_add_sample(handle_.get(), feed.names(), feed.tensors.data(), inputs.size()));
    return *this;
  }

 private:
  friend class Engine;
  detail::Owned<keel_options> handle_ = detail::take<keel_options>(keel_options_create);
};

inline std::string inspect(const std::string& path) {
  return detail::take<char>(keel_inspect, path.c_str()).get();
}

inline void await_device(int gpu) { detail::check(keel_await_device(gpu)); }

inline std::string inspect_system() { return detail::take<char>(keel_inspect_system).get(); }

inline std::string inspect_gpu() { return detail::take<char>(keel_inspect_gpu).get(); }

class Model {
 public:
  struct Input {
    std::string name;
    keel_dtype dtype;
    Shape shape;        // A dynamic dimension is -1.
    Shape usual_shape;  // The same, with the sizes that the model was meant for if it gives them.
  };

  explicit Model(const std::string& path)
      : handle_(detail::take<keel_model>(keel_model_load, path.c_str())) {}
  Model(const std::string& darknet_config, const std::string& weights)
      : handle_(detail::take<keel_model>(keel_model_load_darknet, darknet_config.c_str(),
                                         weights.c_str())) {}

  static Model parse(std::string_view onnx, const std::vector<Model>& callees = {}) {
    std::vector<const keel_model*> handles(callees.size());
    for (std::size_t i = 0; i < callees.size(); ++i) handles[i] = callees[i].handle_.get();
    return Model(detail::take<keel_model>(keel_model_parse, onnx.data(), onnx.size(),
                                          handles.data(), handles.size()));
  }
  // Each of `files` is a location of external data, and its content. Any other is in `folder`.
  static Model parse_with_data(
      std::string_view onnx, const std::string& folder,
      const std::vector<std::pair<std::string, std::string_view>>& files = {}) {
    std::vector<const char*> locations;
    std::vector<const void*> contents;
    std::vector<std::size_t> sizes;
    for (const auto& [location, content] : files) {
      locations.push_back(location.c_str());
      contents.push_back(content.data());
      sizes.push_back(content.size());
    }
    return Model(detail::take<keel_model>(keel_model_parse_with_data, onnx.data(), onnx.size(),
                                          folder.c_str(), locations.data(), contents.data(),
                                          sizes.data(), files.size()));
  }

  Model select_outputs(const std::vector<std::string>& names) const {
    std::vector<const char*> texts(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) texts[i] = names[i].c_str();
    return Model(detail::take<keel_model>(keel_model_select_outputs, handle_.get(), texts.data(),
                                          texts.size()));
  }

  std::string inspect() const {
    return detail::take<char>(keel_model_inspect, handle_.get()).get();
  }
  std::uint64_t hash() const {
    std::uint64_t result = 0;
    detail::check(keel_model_hash(handle_.get(), &result));
    return result;
  }
  std::string path() const { return keel_model_path(handle_.get()); }
  std::optional<std::string> attachment(const std::string& name) const {
    const char* content = nullptr;
    std::size_t bytes = 0;
    detail::check(keel_model_attachment(handle_.get(), name.c_str(), &content, &bytes));
    return content ? std::optional(std::string(content, bytes)) : std::nullopt;
  }
  std::vector<Input> inputs() const {
    const keel_model* model = handle_.get();
    std::vector<Input> result(keel_model_input_count(model));
    for (std::size_t i = 0; i < result.size(); ++i) {
      const std::span extents(keel_model_input_shape(model, i), keel_model_input_rank(model, i));
      const std::span usual(keel_model_input_usual_shape(model, i), extents.size());
      result[i] = {keel_model_input_name(model, i), keel_model_input_dtype(model, i),
                   Shape(extents.begin(), extents.end()), Shape(usual.begin(), usual.end())};
    }
    return result;
  }
  std::vector<std::string> output_names() const {
    std::vector<std::string> names(keel_model_output_count(handle_.get()));
    for (std::size_t i = 0; i < names.size(); ++i)
      names[i] = keel_model_output_name(handle_.get(), i);
    return names;
  }

 private:
  friend class Engine;
  explicit Model(detail::Owned<keel_model> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<keel_model> handle_;
};

class Engine {
 public:
  explicit Engine(const Model& model, const Options& options = {})
      : handle_(detail::take<keel_engine>(keel_engine_create, model.handle_.get(),
                                          options.handle_.get())),
        output_count_(keel_model_output_count(model.handle_.get())) {}

  std::string device() const { return keel_engine_device(handle_.get()); }
  std::string plan(const std::vector<Shape>& input_shapes) const {
    const auto [extents, ranks] = detail::Shapes(input_shapes);
    const auto report = detail::take<char>(keel_engine_plan, handle_.get(), extents.data(),
                                           ranks.data(), ranks.size());
    return report.get();
  }
  void prepare(const std::vector<Shape>& input_shapes) const {
    const auto [extents, ranks] = detail::Shapes(input_shapes);
    detail::check(keel_engine_prepare(handle_.get(), extents.data(), ranks.data(), ranks.size()));
  }
  // `model` is the one that the engine was made from.
  void save(const Model& model, const std::string& path) const {
    detail::check(keel_engine_save(handle_.get(), model.handle_.get(), path.c_str()));
  }
  Tensor pinned_zeros(keel_dtype dtype, const Shape& shape) const {
    return Tensor(detail::take<keel_tensor>(keel_tensor_create_pinned, handle_.get(), dtype,
                                            shape.data(), shape.size()));
  }

 private:
  friend class Session;
  std::shared_ptr<keel_engine> handle_;
  std::size_t output_count_;
};

class Session {
 public:
  explicit Session(const Engine& engine)
      : handle_(detail::take<keel_session>(keel_session_create, engine.handle_.get())),
        output_count_(engine.output_count_) {}

  // `names` says which input each tensor is; if it is empty, they are in the model's order.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs,
                          const std::vector<std::string>& names = {}) {
    return run_into(inputs, std::vector<std::optional<Tensor>>(output_count_), names);
  }

  // Returns every output: those that are given, and a new tensor for each that is not. A new
  // one is on the engine's GPU if its entry in `on_device` is true.
  std::vector<Tensor> run_into(const std::vector<Tensor>& inputs,
                               const std::vector<std::optional<Tensor>>& given,
                               const std::vector<std::string>& names = {},
                               void* cuda_stream = nullptr,
                               const std::vector<bool>& on_device = {}) {
    return start(keel_session_run_placed, inputs, given, names, cuda_stream, on_device);
  }

  // Some rows of an output. They are borrowed, and only valid during the call.
  struct Rows {
    std::size_t output = 0;
    Shape shape;  // Of the whole output.
    int64_t first = 0;
    int64_t count = 0;
    const void* data = nullptr;
  };
  // Calls `sink(const Rows&)` as rows are completed: see keel_session_run_by_rows.
  template <class Sink>
  void run_by_rows(const std::vector<Tensor>& inputs, const Sink& sink,
                   const std::vector<std::string>& names = {}) {
    struct Context {
      const Sink& sink;
      std::exception_ptr failure;
    } context{sink, {}};
    const auto relay = [](void* opaque, std::size_t output, keel_dtype, const int64_t* shape,
                          std::size_t rank, int64_t first, int64_t count, const void* data) {
      auto& own = *static_cast<Context*>(opaque);
      try {
        own.sink(Rows{output, {shape, shape + rank}, first, count, data});
      } catch (...) {
        own.failure = std::current_exception();
      }
      return !own.failure;
    };
    const detail::Feed feed(inputs, names);
    keel_status* const status = keel_session_run_by_rows(
        handle_.get(), feed.names(), feed.tensors.data(), inputs.size(), relay, &context);
    if (!context.failure) return detail::check(status);
    keel_status_free(status);
    std::rethrow_exception(context.failure);
  }

  // As run_into, but it only queues the run on the stream: see keel_session_enqueue.
  std::vector<Tensor> enqueue(const std::vector<Tensor>& inputs,
                              const std::vector<std::optional<Tensor>>& given,
                              const std::vector<std::string>& names = {},
                              void* cuda_stream = nullptr,
                              const std::vector<bool>& on_device = {}) {
    return start(keel_session_enqueue, inputs, given, names, cuda_stream, on_device);
  }
  void wait() { detail::check(keel_session_wait(handle_.get())); }

  double time_ms() {
    double milliseconds = 0;
    detail::check(keel_session_time(handle_.get(), &milliseconds));
    return milliseconds;
  }
  // Times a new run of these inputs, and not a repeat of the last: see keel_session_time_run.
  double time_run_ms(const std::vector<Tensor>& inputs,
                     const std::vector<std::string>& names = {}) {
    const detail::Feed feed(inputs, names);
    double milliseconds = 0;
    detail::check(keel_session_time_run(handle_.get(), feed.names(), feed.tensors.data(),
                                        inputs.size(), &milliseconds));
    return milliseconds;
  }
  std::string profile() { return detail::take<char>(keel_session_profile, handle_.get()).get(); }
  std::string statistics() const {
    return detail::take<char>(keel_session_statistics, handle_.get()).get();
  }

 private:
  std::vector<Tensor> start(decltype(keel_session_enqueue)* entry,
                            const std::vector<Tensor>& inputs,
                            const std::vector<std::optional<Tensor>>& given,
                            const std::vector<std::string>& names, void* cuda_stream,
                            const std::vector<bool>& on_device) {
    const detail::Feed feed(inputs, names);
    const auto placed = std::make_unique<bool[]>(given.size());
    std::copy_n(on_device.begin(), std::min(on_device.size(), given.size()), placed.get());

    std::vector<keel_tensor*> raw_outputs(given.size());
    for (std::size_t i = 0; i < given.size(); ++i)
      if (given[i]) raw_outputs[i] = given[i]->get();

    // Nothing may throw between the run and the moment that every output has an owner.
    std::vector<detail::Owned<keel_tensor>> made(given.size());
    detail::check(entry(handle_.get(), feed.names(), feed.tensors.data(), inputs.size(),
                        raw_outputs.data(), placed.get(), given.size(), cuda_stream));
    for (std::size_t i = 0; i < given.size(); ++i)
      if (!given[i]) made[i].reset(raw_outputs[i]);

    std::vector<Tensor> outputs;
    outputs.reserve(given.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      Tensor output = given[i] ? Tensor(*given[i]) : Tensor(std::move(made[i]));
      outputs.push_back(std::move(output));
    }
    return outputs;
  }

  detail::Owned<keel_session> handle_;
  std::size_t output_count_;
};

class JpegDecoder {
 public:
  explicit JpegDecoder(int gpu)
      : handle_(detail::take<keel_jpeg_decoder>(keel_jpeg_decoder_create, gpu)) {}

  // Null for a file that it does not take.
  std::optional<Tensor> decode(std::string_view file) const {
    auto pixels = detail::take<keel_tensor>(keel_jpeg_decoder_decode, handle_.get(), file.data(),
                                            file.size());
    return pixels ? std::optional(Tensor(std::move(pixels))) : std::nullopt;
  }

 private:
  std::shared_ptr<keel_jpeg_decoder> handle_;
};

// Stops the calls of the threads that obey it, once it is requested or its time has passed.
class Cancellation {
 public:
  // While it lives, its thread obeys the cancellation in place of that of any enclosing Scope.
  class Scope {
   public:
    explicit Scope(const Cancellation& cancellation)
        : handle_(cancellation.handle_), outer_(std::exchange(innermost_, handle_.get())) {
      keel_cancellation_obey(innermost_);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { keel_cancellation_obey(innermost_ = outer_); }

   private:
    static inline thread_local const keel_cancellation* innermost_ = nullptr;
    std::shared_ptr<keel_cancellation> handle_;
    const keel_cancellation* outer_;
  };

  explicit Cancellation(double seconds = std::numeric_limits<double>::infinity())
      : handle_(detail::take<keel_cancellation>(keel_cancellation_create, seconds)) {}

  void request() const noexcept { keel_cancellation_request(handle_.get()); }

 private:
  std::shared_ptr<keel_cancellation> handle_;
};

}  // namespace keel

#endif
