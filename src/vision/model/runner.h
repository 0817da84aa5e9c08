// The engine and sessions of a pipeline's graph.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>

#include "vision/model/choices.h"

namespace keel::vision {

using Tensors = std::vector<Tensor>;

constexpr int kMostConcurrency = 32;

class Runner {
 public:
  // The inputs of a run on an image, and on the next one if it takes two.
  using Feeder = std::function<Tensors(const Tensor& image, const Tensor& next)>;

  explicit Runner(std::optional<Budget> budget) : budget_(std::move(budget)) {}

  // Frees the engine, so that `start` may be called again.
  void stop();
  // Reads the engine's options. An 8-bit precision is calibrated on the images of the folder
  // `calibration`, or else on the first run.
  void start(const Model& model, Choices& choices, const Feeder& feeder);

  // These may be called from several threads, and runs then overlap within the one budget.
  // Memory that the device copies quickly, for reuse.
  Tensor buffer(keel_dtype dtype, const Shape& shape) const;
  Tensors run(const Tensors& inputs);
  void run_by_rows(const Tensors& inputs, const std::function<void(const Session::Rows&)>& sink);
  std::string statistics();
  int concurrency() const;

 private:
  class Lease;

  void build();
  void calibrate_if_needed(const Tensors& inputs);

  std::optional<Budget> budget_;  // If it is shared.
  std::optional<Model> model_;    // Until there is an engine.
  Options options_;
  std::optional<Engine> engine_;
  std::optional<int> concurrency_;  // If it is set.
  std::atomic<bool> has_engine_ = false;
  std::mutex mutex_;
  std::list<Session> idle_;  // The last used first.
};

}  // namespace keel::vision
