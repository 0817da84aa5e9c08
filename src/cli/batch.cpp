#include "cli/batch.h"

#include <algorithm>
#include <set>

#include "cli/media.h"
#include "cli/outputs.h"
#include "cli/overlap.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "platform/os.h"
#include "vision/files.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

namespace os = core::os;
using vision::fail;

// Makes what is to be written of an original, on another thread.
using Finish = std::function<Tensor(const Tensor& original)>;
using Work = std::function<Finish(const Item&)>;

// Those after which no other file could be done either.
bool is_fatal(const Error& error) {
  const keel_code code = error.code();
  return code == KEEL_CANCELLED || code == KEEL_DEVICE_LOST || code == KEEL_DEVICE_UNAVAILABLE ||
         std::ferror(stdout) != 0;
}

class Batch {
 public:
  Batch(const std::vector<Job>& jobs, const Arguments& arguments, Purpose purpose, Work work)
      : jobs_(jobs), arguments_(arguments), purpose_(purpose), work_(std::move(work)) {}

  bool run() {
    Progress progress(std::ssize(jobs_), "files");
    for (size_t position = 0; position < jobs_.size(); ++position) {
      read_ahead();
      attempt(jobs_[position].input, [&] { process(position, reading_.take()); });
      while (writing_.size() > window_) finish_writing();
      progress.advance();
    }
    while (writing_.size() > 0) finish_writing();
    return all_done_;
  }

 private:
  using Written = std::pair<std::string, vision::Losses>;

  void read_ahead() {
    for (; started_ < jobs_.size() && reading_.size() <= window_; ++started_)
      reading_.start([&job = jobs_[started_]]() -> std::optional<vision::Picture> {
        if (!job.may_be_video) return vision::read_picture(job.input);
        const vision::Contents contents = vision::contents_of(job.input);
        if (contents.is_video) return std::nullopt;
        return vision::read_first_frame(job.input, contents);
      });
  }

  Tensor image_for_work(const Tensor& original) const {
    return purpose_ == Purpose::Drawing ? vision::converted(original, KEEL_UINT8, 3) : original;
  }

  // With no picture, it is a video.
  void process(size_t position, const std::optional<vision::Picture>& picture) {
    constexpr int64_t kBytesInFlight = 256 << 20;
    const Job& job = jobs_[position];
    if (!picture) return process_video(position);
    const Tensor& original = picture->pixels;
    window_ =
        std::clamp<int64_t>(kBytesInFlight / std::ssize(original.data<uint8_t>()), 1, threads_);
    if (!job.output.empty()) require_writable(original, job.output, purpose_);
    const Finish finish = work_({job, position, image_for_work(original), std::nullopt, 0});
    if (!job.output.empty())
      writing_.start([&job, finish, old = *picture] {
        return Written{job.output, vision::write_picture(
                                       {finish(old.pixels), old.profile, old.losses}, job.output)};
      });
  }

  void process_video(size_t position) {
    const Job& job = jobs_[position];
    const vision::VideoStream video(job.input);
    // A frame has one answer, which is that of its first field and is drawn on both.
    const int64_t step = purpose_ == Purpose::Drawing ? video.fields() : 1;
    int64_t count = 0;
    Finish finish;
    const auto work = [&](const std::optional<vision::Frame>& frame) -> Frames {
      if (!frame) return {};
      if (count % step == 0)
        finish =
            work_({job, position, image_for_work(frame->pixels), count / step, frame->seconds});
      ++count;
      return {[finish, old = *frame] {
        return vision::Frame{finish(old.pixels), old.seconds, old.samples};
      }};
    };
    run_video(video, job.output, purpose_, arguments_, work);
  }

  void finish_writing() {
    attempt("", [&] { std::apply(warn_of_losses, writing_.take()); });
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
  Purpose purpose_;
  Work work_;
  int64_t threads_ = std::min(core::os::available_cores(), 12);
  size_t window_ = 1;  // How many images are read ahead, and written behind.
  size_t started_ = 0;
  bool all_done_ = true;
  Overlap<std::optional<vision::Picture>> reading_;
  Overlap<Written> writing_;
};

// In a folder, a result has its input's name, and gains an ending if Keel cannot write that one.
std::string name_in_folder(const std::string& input) {
  std::string name = os::file_name_of(input);
  if (vision::has_image_name(name)) return name;
  try {
    if (!vision::contents_of(input).is_video) return name + ".png";
  } catch (const Error&) {
    return name;  // It is reported in its turn.
  }
  return vision::Container::find(name, name) ? name : name + ".mkv";
}

}  // namespace

std::vector<Job> jobs_of(const Arguments& arguments) {
  std::vector<std::string> inputs;
  for (const std::string& file : arguments.files) {
    const auto paths =
        os::is_folder(file) ? vision::images_in(file, /*with_videos=*/true) : std::vector{file};
    if (paths.empty()) fail(KEEL_INVALID_INPUT, "the folder \"{}\" has no images", file);
    inputs.insert(inputs.end(), paths.begin(), paths.end());
  }
  std::vector<Job> jobs;
  jobs.reserve(inputs.size());
  for (const std::string& input : inputs) jobs.push_back({input, "", true});
  const std::string& output = arguments.output;
  if (output.empty()) return jobs;

  const bool is_file = inputs == std::vector{arguments.files[0]} &&
                       !os::suffix_of(output).empty() && !os::is_folder(output);
  OutputGuard guard(arguments, inputs);
  std::set<std::string> names;
  for (Job& job : jobs) {
    job.output = is_file ? output : os::joined_path(output, name_in_folder(job.input));
    guard.check(job.output, Product::Media);
    if (!names.insert(os::comparable_path(job.output)).second)
      fail(KEEL_INVALID_INPUT, "two inputs would both be written as \"{}\"", job.output);
  }
  // As when `-o photos/*.png` has taken the first of several for the output.
  if (!is_file && os::is_file(output))
    fail(KEEL_IO, "-o must be a folder for several inputs, but \"{}\" is a file", output);
  vision::create_folders(is_file ? os::folder_of(output) : output);
  return jobs;
}

bool run_jobs(const std::vector<Job>& jobs, const Arguments& arguments,
              const std::function<Drawing(const Item&)>& work) {
  const auto answer = [&](const Item& item) {
    return [draw = work(item)](const Tensor& original) {
      draw(original);
      return original;
    };
  };
  return Batch(jobs, arguments, Purpose::Drawing, answer).run();
}

bool transform_jobs(const std::vector<Job>& jobs, const Arguments& arguments,
                    const std::function<Tensor(const Item&)>& work) {
  const auto transform = [&](const Item& item) {
    return [result = work(item)](const Tensor&) { return result; };
  };
  return Batch(jobs, arguments, Purpose::Result, transform).run();
}

}  // namespace keel::cli
