// A model that runs as an ONNX Runtime session does: by names, from any number of threads at once.
#pragma once

#include <atomic>

#include "keel/keel.hpp"
#include "onnxruntime/providers.h"

namespace keel::ort {

struct TensorInfo {
  int dtype = 0;
  Shape shape;                     // -1 where a size is open,
  std::vector<std::string> names;  // and then perhaps its name.
  bool has_shape = true;
};

struct Port {
  std::string name;
  TensorInfo info;
};

struct Description {
  explicit Description(const Model& model);

  std::vector<Port> inputs;
  std::vector<Port> optional_inputs;
  std::vector<Port> outputs;
  Entries about;  // With `producer`.
  Entries metadata;
  Entries saved_options;  // If it is a saved engine.
  std::vector<std::string> files;
};

// One of the two is empty.
struct ModelLocation {
  std::string path;
  std::string_view bytes;
};

// An output that a run is asked for.
struct Wanted {
  std::string_view name;
  std::optional<Tensor> tensor;  // To fill, or else one is made.
  bool is_on_device = false;
  bool is_replaceable = false;  // Then a `tensor` of the wrong shape is no error: another is made.
};

class Inference {
 public:
  Inference(const ModelLocation& source, Setup setup);
  ~Inference();

  const Description& description() const { return *description_; }
  const std::vector<std::string>& warnings() const { return setup_.warnings; }
  void* stream() const { return gpu_ < 0 ? nullptr : setup_.stream; }
  // Negative on the CPU.
  int gpu() const { return gpu_; }

  // Waits for the work on every stream.
  void synchronize() const;
  // Gives each of `wanted` its tensor. Unless it `waits`, a run on the client's stream whose
  // outputs are all on the GPU already is only queued there.
  void run(const std::vector<Tensor>& inputs, const std::vector<std::string>& names,
           std::span<Wanted> wanted, bool waits);
  // For the runs that were only queued. Throws their first fault.
  void wait() const;

 private:
  class Sessions;

  Model cached(const ModelLocation& source, const Model& model);
  void fix_sizes();
  size_t position_of(const Wanted& output) const;
  // Gives every output, and writes in place those of `wanted` that it can.
  std::vector<Tensor> compute(const std::vector<Tensor>& inputs,
                              const std::vector<std::string>& names, std::span<const Wanted> wanted,
                              bool fills_replaceable, bool waits);

  Setup setup_;
  std::optional<Description> description_;
  std::optional<Engine> engine_;
  int gpu_ = -1;
  std::optional<Model> unsaved_;  // While the engine has yet to be saved,
  std::string cache_file_;        // as this.
  std::atomic<bool> has_run_ = false;
  std::atomic<bool> shapes_have_changed_ = false;
  std::unique_ptr<Sessions> sessions_;
};

}  // namespace keel::ort
