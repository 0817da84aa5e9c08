#include "cli/batch.h"

#include <algorithm>
#include <numeric>

#include "cli/gpu_decoding.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "platform/os.h"
#include "vision/image/picture_writer.h"
#include "vision/model/choices.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

// Those after which no other file could be done either.
bool is_fatal(const Error& error) {
  const keel_code code = error.code();
  return code == KEEL_CANCELLED || code == KEEL_DEVICE_LOST || code == KEEL_DEVICE_UNAVAILABLE ||
         std::ferror(stdout) != 0;
}

// Null if it is a video.
std::optional<vision::Picture> picture_of(const Job& job, const std::optional<JpegDecoder>& gpu) {
  if (job.source) return job.may_be_video ? std::nullopt : std::optional(job.source->picture());
  if (!job.may_be_video) return vision::read_picture(job.input, gpu);
  const vision::Contents contents = vision::contents_of(job.input);
  if (contents.is_video) return std::nullopt;
  return vision::read_first_frame(job.input, contents, gpu);
}

class Batch {
 public:
  // With no pipeline, the work is a transform.
  Batch(const std::vector<Job>& jobs, const Arguments& arguments, const vision::Pipeline* pipeline,
        Work work, Purpose purpose)
      : jobs_(jobs),
        arguments_(arguments),
        pipeline_(pipeline),
        work_(std::move(work)),
        purpose_(purpose),
        gpu_decoder_(pipeline ? gpu_decoder_for(jobs, arguments, *pipeline) : std::nullopt) {
    constexpr size_t kWaitingForGpu = 24;
    if (arguments.options.contains("batch"))
      least_window_ = vision::Choices(arguments.options).whole_number("batch", 1, INT32_MAX);
    if (gpu_decoder_) coders_.allow(coders_.most_threads() + kWaitingForGpu);
  }

  bool run() {
    Progress progress(std::ssize(jobs_), "files");
    for (size_t position = 0; position < jobs_.size(); ++position) {
      while (position + working_.size() < jobs_.size() && has_room())
        start(position + working_.size());
      attempt(jobs_[position].input, [&] { complete(position, take_first(working_)); });
      file_bytes_.pop_front();
      while (writing_.size() > window_) finish_writing();
      progress.advance();
    }
    while (!writing_.empty()) finish_writing();
    return all_done_;
  }

 private:
  static constexpr size_t kBytesInFlight = 256 << 20;

  struct Worked {
    vision::Picture picture;
    Answer answer;
  };
  using Written = std::pair<std::string, vision::Losses>;

  vision::Image image_for_work(const Tensor& original) const {
    return pipeline_ ? vision::converted(original, KEEL_UINT8, 3) : original;
  }

  // The answer keeps its item alive.
  Answer work_on(Item item) {
    const auto kept = std::make_shared<const Item>(std::move(item));
    return [this, kept, answer = work_(*kept)] {
      Finish finish = answer();
      if (pipeline_) runners_.allow(pipeline_->concurrency());
      return finish;
    };
  }

  // The window goes by the last picture. Where larger ones follow, their files' sizes show it.
  bool has_room() const {
    constexpr size_t kUsualCompression = 8;
    const size_t bytes = std::accumulate(file_bytes_.begin(), file_bytes_.end(), int64_t{0});
    return working_.size() <= window_ &&
           (working_.size() <= least_window_ || bytes <= kBytesInFlight / kUsualCompression);
  }

  void start(size_t position) {
    const Job& job = jobs_[position];
    file_bytes_.push_back(core::os::status_of(job.input).value_or(core::os::FileStatus()).bytes);
    auto reading = coders_.start([this, &job] { return picture_of(job, gpu_decoder_); });
    working_.push_back(runners_.start(
        [this, &job, position, reading = std::move(reading)]() mutable -> std::optional<Worked> {
          const std::optional<vision::Picture> picture = reading.get();
          if (!picture) return std::nullopt;
          if (!job.output.empty() && vision::extension_of(job.output) != ".npy")
            require_writable(picture->pixels, job.output, purpose_);
          Answer answer =
              work_on({job, position, image_for_work(picture->pixels), {}, 0, {}, picture});
          return Worked{*picture, std::move(answer)};
        }));
  }

  void complete(size_t position, const std::optional<Worked>& worked) {
    if (!worked) return process_video(position);
    const Job& job = jobs_[position];
    const vision::Picture& old = worked->picture;
    // A transform's results may be many times larger.
    const size_t most =
        pipeline_ ? 3 * (coders_.most_threads() + runners_.most_threads()) : coders_.most_threads();
    window_ =
        std::max(least_window_, std::min(kBytesInFlight / old.pixels.data<uint8_t>().size(), most));
    if (const Finish finish = worked->answer(); finish && !job.output.empty())
      writing_.push_back(coders_.start([&job, finish, old] {
        return Written{job.output, vision::write_picture(
                                       {finish(old.pixels), old.profile, old.losses}, job.output)};
      }));
  }

  void process_video(size_t position) {
    const Job& job = jobs_[position];
    vision::Video video = open_video(job.input, job.source, arguments_);
    // A frame has one answer, which is that of its first field and serves for both.
    const int64_t step = pipeline_ ? video.stream().fields() : 1;
    Finish finish;
    const auto work = [&](const vision::Frame& frame, int64_t number) -> FrameAnswer {
      Answer answer;
      if (number % step == 0)
        answer =
            work_on({job, position, frame.planes ? frame.image() : image_for_work(frame.pixels),
                     number / step, frame.seconds, frame.dropped});
      return [&, frame, answer]() -> Frames {
        if (answer) finish = answer();
        return {[finish, frame] { return frame.with(finish(frame.rgb())); }};
      };
    };
    run_video(video, job.output, arguments_, {purpose_, pipeline_ != nullptr, work, {}}, runners_);
  }

  void finish_writing() {
    attempt("", [&] { std::apply(warn_of_losses, take_first(writing_)); });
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
  const vision::Pipeline* pipeline_;
  Work work_;
  Purpose purpose_;
  std::optional<JpegDecoder> gpu_decoder_;
  // How many pictures are read ahead, and written behind. The first input may calibrate the
  // pipeline, so none may overtake it.
  size_t window_ = 0;
  size_t least_window_ = 1;  // Once the first is done. It fills a batch.
  bool all_done_ = true;
  std::deque<std::future<std::optional<Worked>>> working_;
  std::deque<int64_t> file_bytes_;  // Of each of those.
  std::deque<std::future<Written>> writing_;
  // A runner may be waiting for a picture, so the coders must end first.
  Workers runners_{1};
  Workers coders_{static_cast<size_t>(core::os::available_cores())};
};

}  // namespace

bool run_work(const std::vector<Job>& jobs, const Arguments& arguments,
              const vision::Pipeline& pipeline, const Work& work, Purpose purpose) {
  return Batch(jobs, arguments, &pipeline, work, purpose).run();
}

bool transform_jobs(const std::vector<Job>& jobs, const Arguments& arguments,
                    const Transform& transform) {
  // Writing by rows saves memory, but whole results are encoded side by side.
  const auto goes_by_rows = [&](const Item& item) {
    constexpr int64_t kLargeBytes = 1 << 20;
    return !item.job.output.empty() && !item.picture->profile.is_for_grey() &&
           std::ssize(item.picture->pixels.data<uint8_t>()) >= kLargeBytes &&
           (jobs.size() == 1 || arguments.options.contains("memory"));
  };
  const auto work = [&](const Item& item) -> Answer {
    return [&]() -> Finish {
      if (!item.picture || !goes_by_rows(item))
        return [result = transform(item, nullptr).value()](const Tensor&) { return result; };
      vision::PictureWriter writer(item.job.output, *item.picture);
      transform(item, std::bind_front(&vision::PictureWriter::write, &writer));
      warn_of_losses(item.job.output, writer.finish());
      return nullptr;
    };
  };
  return Batch(jobs, arguments, nullptr, work, Purpose::Result).run();
}

}  // namespace keel::cli
