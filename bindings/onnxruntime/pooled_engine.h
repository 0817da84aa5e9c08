// An engine that any number of threads run at once, each with a session from its pool.
#pragma once

#include <atomic>

#include "keel/keel.hpp"

namespace keel::ort {

// An output that a run is asked for.
struct Wanted {
  std::string_view name;
  std::optional<Tensor> tensor;  // To fill, or else one is made.
  bool is_on_device = false;
  bool is_replaceable = false;  // Then a `tensor` of the wrong shape is no error: another is made.
};

// What one run is given, and asked for.
struct Request {
  const std::vector<Tensor>& inputs;
  const std::vector<std::string>& names;
  std::span<Wanted> wanted;
  void* stream;  // The client's, or null.
  // If not, a run on that stream whose outputs are all on the GPU already is only queued there.
  bool waits;
};

class PooledEngine {
 public:
  // Unless `cache_file` is empty, the engine is read from that, or saved as that after one run.
  PooledEngine(const Model& model, const Options& options, std::string cache_file);
  ~PooledEngine();

  const Engine& engine() const { return engine_; }
  // Why a cached engine was not used, if it was there.
  const std::string& cache_problem() const { return cache_problem_; }
  bool has_run() const { return has_run_; }
  std::string statistics() const;

  // Gives each wanted output its tensor.
  void run(const Request& request);
  // For the runs that were only queued. Throws their first fault.
  void wait() const;

 private:
  class Sessions;

  Model cached(const Model& model);
  size_t position_of(const Wanted& output) const;
  // Gives every output, and writes in place those that it can.
  std::vector<Tensor> compute(const Request& request, bool fills_replaceable);

  std::vector<std::string> outputs_;
  std::string cache_file_;
  std::string cache_problem_;
  std::optional<Model> unsaved_;  // While the engine has yet to be saved.
  Engine engine_;
  std::atomic<bool> has_run_ = false;
  std::atomic<bool> shapes_have_changed_ = false;
  std::unique_ptr<Sessions> sessions_;
};

// Throws `invalid_input` if no output has that name.
size_t position_among(const std::vector<std::string>& outputs, std::string_view name);

}  // namespace keel::ort
