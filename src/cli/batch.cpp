#include "cli/batch.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "cli/overlap.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "vision/text.h"
#include "vision/video/reader.h"

namespace keel::cli {
namespace {

namespace fs = std::filesystem;
using vision::fail;

fs::path resolved(const std::string& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

std::set<fs::path> inputs_of(const Arguments& arguments) {
  std::set<fs::path> inputs{resolved(arguments.model), resolved(arguments.annotations)};
  for (const std::string& file : arguments.files) inputs.insert(resolved(file));
  for (const char* key : {"weights", "labels", "matcher"})
    if (arguments.options.contains(key)) inputs.insert(resolved(arguments.options.at(key)));
  return inputs;
}

void require_apart(const std::set<fs::path>& inputs, const std::string& output) {
  if (inputs.contains(resolved(output)))
    fail(KEEL_IO, "will not replace \"{}\", which is an input; give -o another name", output);
}

void create_folder(const fs::path& folder) {
  if (std::error_code error; !folder.empty() && !fs::create_directories(folder, error) && error)
    fail(KEEL_IO, "cannot create the folder \"{}\": {}", folder.string(), error.message());
}

// Those after which no other file could be done either.
bool is_fatal(const Error& error) {
  const keel_code code = error.code();
  return code == KEEL_CANCELLED || code == KEEL_DEVICE_LOST || code == KEEL_DEVICE_UNAVAILABLE ||
         std::ferror(stdout) != 0;
}

class Batch {
 public:
  Batch(const std::vector<Job>& jobs, const Arguments& arguments, bool with_alpha,
        const std::function<Picture(const Item&)>& work)
      : jobs_(jobs), arguments_(arguments), with_alpha_(with_alpha), work_(work) {}

  bool run() {
    Progress progress(std::ssize(jobs_), "files");
    for (size_t position = 0; position < jobs_.size(); ++position) {
      read_ahead();
      attempt(jobs_[position].input, [&] { process(position, reading_.take()); });
      while (writing_.size() > window_) attempt("", [&] { writing_.take(); });
      progress.advance();
    }
    while (writing_.size() > 0) attempt("", [&] { writing_.take(); });
    return all_done_;
  }

 private:
  void read_ahead() {
    for (; started_ < jobs_.size() && reading_.size() <= window_; ++started_)
      reading_.start(
          [&path = jobs_[started_].input, with_alpha = with_alpha_]() -> std::optional<Tensor> {
            if (vision::has_video_name(path) && !vision::is_image_file(path)) return std::nullopt;
            return with_alpha ? vision::read_image_with_alpha(path) : vision::read_image(path);
          });
  }

  // With no image, it is a video.
  void process(size_t position, const std::optional<Tensor>& image) {
    constexpr int64_t kBytesInFlight = 256 << 20;
    const Job& job = jobs_[position];
    if (!image) return process_video(position);
    window_ = std::clamp<int64_t>(kBytesInFlight / std::ssize(image->data<uint8_t>()), 1, threads_);
    if (!job.output.empty()) vision::require_image_name(job.output);
    Picture picture = work_({job, position, *image, std::nullopt, 0});
    if (!job.output.empty())
      writing_.start(
          [&job, picture = std::move(picture)] { vision::write_image(picture(), job.output); });
  }

  void process_video(size_t position) {
    const Job& job = jobs_[position];
    int64_t index = 0;
    run_video(
        vision::VideoStream(job.input), KEEL_UINT8, job, arguments_,
        [&](const std::optional<vision::Frame>& frame) -> Frames {
          if (!frame) return {};
          return {{frame->seconds, work_({job, position, frame->pixels, index++, frame->seconds})}};
        });
  }

  void attempt(const std::string& input, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (is_fatal(error)) throw;
      const std::string message = error.what();
      const bool is_named = message.find(input) != std::string::npos;
      print_error(keel_code_name(error.code()),
                  is_named ? message : '"' + input + "\": " + message);
      all_done_ = false;
    }
  }

  const std::vector<Job>& jobs_;
  const Arguments& arguments_;
  bool with_alpha_;
  const std::function<Picture(const Item&)>& work_;
  int64_t threads_ = std::min(vision::os::available_cores(), 12);
  size_t window_ = 1;  // How many images are read ahead, and written behind.
  size_t started_ = 0;
  bool all_done_ = true;
  Overlap<std::optional<Tensor>> reading_;
  Overlap<void> writing_;
};

}  // namespace

void prepare_output(const Arguments& arguments) {
  require_apart(inputs_of(arguments), arguments.output);
  create_folder(fs::path(arguments.output).parent_path());
}

std::vector<Job> jobs_of(const Arguments& arguments, bool with_videos) {
  std::error_code error;
  std::vector<Job> jobs;
  std::set<fs::path> inputs = inputs_of(arguments);
  for (const std::string& file : arguments.files) {
    const bool is_folder = fs::is_directory(file, error);
    const auto paths = is_folder ? vision::images_in(file, with_videos) : std::vector{file};
    if (paths.empty()) fail(KEEL_INVALID_INPUT, "the folder \"{}\" has no images", file);
    for (const std::string& path : paths) jobs.push_back({path, ""});
  }
  const fs::path output = arguments.output;
  if (output.empty()) return jobs;

  const bool is_file = jobs.size() == 1 && jobs[0].input == arguments.files[0] &&
                       output.has_extension() && !fs::is_directory(output, error);
  for (const Job& job : jobs) inputs.insert(resolved(job.input));
  std::set<std::string> names;
  for (Job& job : jobs) {
    job.output = is_file ? output : output / fs::path(job.input).filename();
    if (!is_file && !fs::path(job.output).has_extension()) job.output += ".png";
    require_apart(inputs, job.output);
    if (!names.insert(job.output).second)
      fail(KEEL_INVALID_INPUT, "two inputs would both be written as \"{}\"", job.output);
  }
  create_folder(is_file ? output.parent_path() : output);
  return jobs;
}

bool run_jobs(const std::vector<Job>& jobs, const Arguments& arguments, bool with_alpha,
              const std::function<Picture(const Item&)>& work) {
  return Batch(jobs, arguments, with_alpha, work).run();
}

void run_video(const vision::VideoStream& video, keel_dtype dtype, const Job& job,
               const Arguments& arguments,
               const std::function<Frames(const std::optional<vision::Frame>&)>& work) {
  std::optional<vision::VideoWriter> writer;
  if (!job.output.empty())
    writer.emplace(video, job.output,
                   vision::VideoWriter::Options{arguments.codec, arguments.factor});
  vision::VideoReader reader(video, dtype, arguments.tolerates_damage);
  Progress progress(video.frame_count, "frames");
  Overlap<std::optional<vision::Frame>> reading;
  Overlap<void> writing;
  const auto read = [&] { reading.start([&] { return reader.next(); }); };
  for (read(); reading.size() > 0;) {
    const std::optional<vision::Frame> frame = reading.take();
    if (frame) read();
    Frames made = work(frame);
    if (writing.size() > 0) writing.take();
    if (writer)
      writing.start([&, made = std::move(made)] {
        for (const auto& [seconds, picture] : made) writer->write({picture(), seconds});
      });
    if (frame) progress.advance();
  }
  if (!writer) return;
  writing.take();
  writer->finish();
}

}  // namespace keel::cli
