// Runs a pipeline over images, folders and videos, while others are decoded and encoded.
#pragma once

#include <functional>
#include <optional>

#include "cli/commands.h"
#include "vision/video/writer.h"

namespace keel::cli {

struct Job {
  std::string input;
  std::string output;  // Empty if nothing is to be written.
};

// A job for each of the command's files, and for each picture in its folders. With one file, `-o`
// may name its result, and otherwise it is a folder. Throws if that would replace an input.
std::vector<Job> jobs_of(const Arguments& arguments, bool with_videos);
// For `-o` as one file: creates its folder. Throws `io` if it would replace an input.
void prepare_output(const Arguments& arguments);

struct Item {
  const Job& job;
  size_t position = 0;  // Among the jobs.
  Tensor image;
  std::optional<int64_t> frame;  // Of a video, as is the next.
  double seconds = 0;
};

// Makes the picture for the job's output, if it has one, on another thread.
using Picture = std::function<Tensor()>;

// A file that fails is reported, and the others are done. Says whether all were.
bool run_jobs(const std::vector<Job>& jobs, const Arguments& arguments, bool with_alpha,
              const std::function<Picture(const Item&)>& work);

// Calls `work` for each frame and then with none, and writes what it gives if the job has an
// output.
using Frames = std::vector<std::pair<double, Picture>>;  // With their times.
void run_video(const vision::VideoStream& video, keel_dtype dtype, const Job& job,
               const Arguments& arguments,
               const std::function<Frames(const std::optional<vision::Frame>&)>& work);

}  // namespace keel::cli
