// Runs the inputs of several threads as one batch.
#pragma once

#include "base/batcher.h"
#include "base/lru_cache.h"
#include "keel/keel.hpp"

namespace keel::vision {

using Tensors = std::vector<Tensor>;

// One caller's share of a run, whose outputs have those of all its images end to end.
struct Share {
  // A copy of those rows of an output.
  static Tensor rows_of(const Tensor& output, int64_t first, int64_t end);
  // Of an output in which each image has as many rows.
  Tensor own(size_t output) const;

  Tensors outputs;
  int64_t image = 0;
  int64_t images = 1;
};

// Of a tensor that has `count` of that shape end to end.
Shape stacked(Shape shape, int64_t count);
// Each input `count` times over, as the graph of a batch takes it.
Tensors repeated(const Tensors& inputs, int64_t count);

class BatchRunner {
 public:
  // So many batches are in flight.
  static constexpr int kLanes = 4;

  BatchRunner(const Engine& engine, int64_t batch_size,
              std::function<Tensors(const Tensors&)> run_batch);

  // Only inputs of the same shapes are joined. A short batch is filled up, so the same kernels
  // compute an image whatever comes with it. Throws `invalid_input` if a batch would be too large.
  Share run(const Tensors& inputs);

 private:
  // Of a batch's inputs, which are page-locked, and of those that a lane keeps for other shapes.
  static constexpr int64_t kMostBytes = 512 << 20;
  static constexpr int64_t kKeptBytes = 128 << 20;

  struct Job {
    bool can_join(const Job& other) const { return shapes == other.shapes; }

    const Tensors& inputs;
    std::vector<Shape> shapes;
    int64_t batch_bytes = 0;
    Share share;
  };
  struct Lane {
    core::LruCache<std::vector<Shape>, Tensors> inputs{kKeptBytes};
  };

  void run_jobs(std::span<Job* const> jobs, Lane& lane);

  Engine engine_;
  int64_t batch_size_;
  std::function<Tensors(const Tensors&)> run_batch_;
  std::array<Lane, kLanes> lanes_;
  core::Batcher<Job> batcher_;
};

}  // namespace keel::vision
