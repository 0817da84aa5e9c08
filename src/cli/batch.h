// Runs a pipeline over images, folders and videos, while others are decoded and encoded.
#pragma once

#include <functional>
#include <optional>

#include "cli/commands.h"
#include "keel/vision.hpp"

namespace keel::cli {

struct Job {
  std::string input;
  std::string output;  // Empty if nothing is to be written.
  bool may_be_video = false;
};

// A job for each of the command's files, and for each picture in its folders. With one file, `-o`
// may name its result, and otherwise it is a folder. Throws if that would replace a file that must
// stay.
std::vector<Job> jobs_of(const Arguments& arguments);

struct Item {
  const Job& job;
  size_t position = 0;  // Among the jobs.
  Tensor image;
  std::optional<int64_t> frame;  // Of a video, as is the next.
  double seconds = 0;
};

// In both, a file that fails is reported, and the others are done. They say whether all were.

// `work` is given 8-bit RGB, once for each frame. What it returns draws its answer on the original,
// on another thread, if the job has an output.
using Drawing = std::function<void(const Tensor& original)>;
bool run_jobs(const std::vector<Job>& jobs, const Arguments& arguments,
              const std::function<Drawing(const Item&)>& work);
// `work` is given the original, with its depth and alpha, and returns what is to be written. It is
// given each field of an interlaced frame, and `frame` counts those.
bool transform_jobs(const std::vector<Job>& jobs, const Arguments& arguments,
                    const std::function<Tensor(const Item&)>& work);

}  // namespace keel::cli
