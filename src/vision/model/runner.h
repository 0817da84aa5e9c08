// The engine and sessions of a pipeline's graph.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>

#include "platform/fork.h"
#include "vision/model/batch_runner.h"
#include "vision/model/choices.h"

namespace keel::vision {

constexpr int kMostBatch = 32;
constexpr int kMostConcurrency = 256;
constexpr size_t kFewShapes = 4;

class Runner {
 public:
  // The inputs of a run on an image, and on the next one if it takes two.
  using Feeder = std::function<Tensors(const Tensor& image, const Tensor& next)>;

  explicit Runner(std::optional<Budget> budget) : budget_(std::move(budget)) {}

  // For a pipeline that can stack its graph: reads the setting `batch`, which that must follow.
  int64_t choose_batch(Choices& choices);
  int64_t batch() const { return batch_; }
  // Frees the engine, so that `start` may be called again.
  void stop();
  // Reads the engine's options. An 8-bit precision is calibrated on the images of the folder
  // `calibration`, or else on the first run.
  void start(const Model& model, Choices& choices, const Feeder& feeder);

  // These may be called from several threads, and runs then overlap within the one budget.
  // Memory that the device copies quickly, for reuse.
  Tensor buffer(keel_dtype dtype, const Shape& shape) const;
  Tensors run(const Tensors& inputs);
  // Of one image, which may share its run with those of other threads.
  Share run_image(const Tensors& inputs);
  void run_by_rows(const Tensors& inputs, const std::function<void(const Session::Rows&)>& sink);
  std::string statistics();
  int concurrency() const;
  // On a GPU, each run in flight takes tens of milliseconds over each shape that is new to it.
  // Unless memory is limited, padding is then cheaper.
  bool prefers_few_shapes() const { return is_on_gpu_ && !has_limit_; }

 private:
  class Lease;

  void build();
  void note_run(const Tensors& inputs, const Session& session);
  void calibrate_if_needed(const Tensors& inputs);

  std::optional<Budget> budget_;  // If it is shared.
  std::optional<Model> model_;    // Until there is an engine.
  Options options_;
  std::optional<Engine> engine_;
  int64_t batch_ = 1;
  core::os::PerProcess<BatchRunner> batches_;
  std::optional<int> concurrency_;  // If it is set.
  std::atomic<bool> has_engine_ = false;
  std::atomic<bool> is_on_gpu_ = false;
  bool has_limit_ = false;
  std::atomic<int64_t> runs_ = 0;
  std::atomic<bool> is_worth_more_runs_ = false;  // In flight.
  std::mutex mutex_;                              // For the rest.
  std::set<std::vector<Shape>> early_shapes_;
  std::list<Session> idle_;  // The last used first.
};

}  // namespace keel::vision
