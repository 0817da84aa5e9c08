#include "vision/model/batch_runner.h"

#include <cstring>

#include "vision/text.h"

namespace keel::vision {
namespace {

void put(const Tensor& input, int64_t image, const Tensor& batch) {
  const std::span<const std::byte> bytes = input.data<std::byte>();
  std::memcpy(batch.data<std::byte>().data() + image * bytes.size(), bytes.data(), bytes.size());
}

}  // namespace

Tensor Share::rows_of(const Tensor& output, int64_t first, int64_t end) {
  Shape shape = output.shape();
  const int64_t rows = std::exchange(shape.front(), end - first);
  Tensor part = Tensor::zeros(output.dtype(), shape);
  const std::span<const std::byte> from = output.data<std::byte>();
  if (const std::span<std::byte> to = part.data<std::byte>(); !to.empty())
    std::memcpy(to.data(), &from[from.size() / rows * first], to.size());
  return part;
}

Tensor Share::own(size_t output) const {
  if (images == 1) return outputs[output];
  const int64_t rows = outputs[output].shape().front() / images;
  return rows_of(outputs[output], image * rows, (image + 1) * rows);
}

Shape stacked(Shape shape, int64_t count) {
  if (shape.empty()) return {count};
  shape.front() *= count;
  return shape;
}

Tensors repeated(const Tensors& inputs, int64_t count) {
  if (count == 1) return inputs;
  Tensors batch;
  for (const Tensor& input : inputs) {
    batch.push_back(Tensor::zeros(input.dtype(), stacked(input.shape(), count)));
    for (int64_t image = 0; image < count; ++image) put(input, image, batch.back());
  }
  return batch;
}

BatchRunner::BatchRunner(const Engine& engine, int64_t batch_size,
                         std::function<Tensors(const Tensors&)> run_batch)
    : engine_(engine),
      batch_size_(batch_size),
      run_batch_(std::move(run_batch)),
      batcher_(batch_size, kLanes,
               [this](std::span<Job* const> jobs, size_t lane) { run_jobs(jobs, lanes_[lane]); }) {}

Share BatchRunner::run(const Tensors& inputs) {
  Job job{inputs};
  for (const Tensor& input : inputs) {
    job.shapes.push_back(input.shape());
    job.batch_bytes += batch_size_ * std::ssize(input.data<std::byte>());
  }
  if (job.batch_bytes > kMostBytes)
    fail(KEEL_INVALID_INPUT,
         "a batch of {} such images takes {} MiB, and the limit is {}; give a smaller --batch",
         batch_size_, job.batch_bytes >> 20, kMostBytes >> 20);
  batcher_.run(job);
  return job.share;
}

void BatchRunner::run_jobs(std::span<Job* const> jobs, Lane& lane) {
  const Job& first = *jobs.front();
  const Tensors* batch = lane.inputs.find(first.shapes);
  if (!batch) {
    Tensors made;
    for (const Tensor& input : first.inputs)
      made.push_back(engine_.pinned_zeros(input.dtype(), stacked(input.shape(), batch_size_)));
    batch = &lane.inputs.insert(first.shapes, std::move(made), first.batch_bytes);
  }
  for (int64_t image = 0; image < batch_size_; ++image)
    for (size_t i = 0; i < batch->size(); ++i)
      put(jobs[image % jobs.size()]->inputs[i], image, (*batch)[i]);
  const Tensors outputs = run_batch_(*batch);
  for (int64_t image = 0; image < std::ssize(jobs); ++image)
    jobs[image]->share = {outputs, image, batch_size_};
}

}  // namespace keel::vision
