// A model that runs as an ONNX Runtime session does: by names, from any number of threads at once.
#pragma once

#include <mutex>

#include "onnxruntime/model_location.h"
#include "onnxruntime/pooled_engine.h"
#include "onnxruntime/providers.h"
#include "onnxruntime/retained_model.h"
#include "platform/fork.h"

namespace keel::ort {

struct TensorInfo {
  int dtype = 0;
  Shape shape;                     // -1 where a size is open,
  std::vector<std::string> names;  // and then perhaps its name.
  bool has_shape = true;
  std::vector<std::string> denotations;  // Of the axes of a model's input.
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
  bool is_onnx = false;
};

class Inference {
 public:
  Inference(const ModelLocation& location, Setup setup);

  const Description& description() const { return *description_; }
  const std::vector<std::string>& warnings() const { return setup_.warnings; }
  void* stream() const { return gpu_ < 0 ? nullptr : setup_.stream; }
  // Negative on the CPU.
  int gpu() const { return gpu_; }

  // Waits for the work on every stream.
  void synchronize() const;
  // Gives each of `wanted` its tensor, and computes no other output. `waits` is a Request's.
  void run(const std::vector<Tensor>& inputs, const std::vector<std::string>& names,
           std::span<Wanted> wanted, bool waits);
  // For the runs that were only queued. Throws their first fault.
  void wait() const;

 private:
  void allow_selections(const OpenedModel& opened);
  // Of the whole model if no outputs are `selected`. Empty if engines are not saved.
  std::string cache_file(const std::vector<std::string>& selected) const;
  void report_on(const Model& model);
  void fix_sizes();
  std::shared_ptr<PooledEngine> engine_for(std::span<const Wanted> wanted);
  // Null if no more may be made. The caller holds `mutex_`.
  std::shared_ptr<PooledEngine> selection_of(const std::vector<std::string>& names);
  // For when an engine has too little memory. If others hold some, one does all runs from now on.
  bool give_up_selections(const PooledEngine& failed);

  Setup setup_;
  std::optional<Description> description_;
  std::vector<std::string> output_names_;
  std::string cache_stem_;
  int gpu_ = -1;
  std::shared_ptr<PooledEngine> whole_;  // Its weights reach the device only if it runs.

  // The engines for runs that ask for only some outputs, and what they are made from.
  mutable core::os::PerProcess<std::mutex> mutex_;
  std::map<std::vector<std::string>, std::shared_ptr<PooledEngine>> selections_;
  std::optional<RetainedModel> selectable_;
  Options options_;
};

}  // namespace keel::ort
