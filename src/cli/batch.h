// Runs a pipeline over pictures and videos, while others are decoded and encoded.
#pragma once

#include <functional>
#include <optional>

#include "cli/jobs.h"
#include "cli/media.h"

namespace keel::cli {

struct Item {
  const Job& job;
  size_t position = 0;  // Among the jobs.
  vision::Image image;
  std::optional<int64_t> frame;  // Of a video, as is the next.
  double seconds = 0;
  std::optional<int64_t> dropped;          // How many frames of a live source have been, so far.
  std::optional<vision::Picture> picture;  // Unless it is a frame.
};

// An item passes through these three steps, from the last to the first.
// Makes what is to be written, of the original or on it. It runs on any thread, and only if the job
// has an output. If it is null for a picture, nothing is written.
using Finish = std::function<Tensor(const Tensor& original)>;
// Runs on the command's own thread, in the order of the items.
using Answer = std::function<Finish()>;
// Calls the pipeline, on as many threads at once as that asks for once an item has succeeded. The
// item outlives its answer.
using Work = std::function<Answer(const Item&)>;

// In all of these, a file that fails is reported, and the others are done. They say whether all
// were.

// An item's image has 8 bits and no alpha, and there is one for each frame.
bool run_work(const std::vector<Job>& jobs, const Arguments& arguments,
              const vision::Pipeline& pipeline, const Work& work,
              Purpose purpose = Purpose::Drawing);

// The same, where the work is `pipeline(item.image)` and the answer `answer(item, its result)`.
template <typename Pipeline, typename Reply>
bool run_jobs(const std::vector<Job>& jobs, const Arguments& arguments, Pipeline& pipeline,
              const Reply& answer, Purpose purpose = Purpose::Drawing) {
  const auto work = [&](const Item& item) -> Answer {
    return [&, result = pipeline(item.image)]() mutable -> Finish {
      return answer(item, std::move(result));
    };
  };
  return run_work(jobs, arguments, pipeline, work, purpose);
}

// `transform` runs on the command's own thread. It is given the original, with its depth and alpha,
// and returns what is to be written. It is given each field of an interlaced frame, and `frame`
// counts those. Where a large picture's result is written row by row, it is given a sink for that,
// and returns nothing.
using Transform =
    std::function<std::optional<Tensor>(const Item&, const vision::Upscaler::RowSink&)>;
bool transform_jobs(const std::vector<Job>& jobs, const Arguments& arguments,
                    const Transform& transform);

}  // namespace keel::cli
