#include "cli/gpu_decoding.h"

#include "cli/json_report.h"
#include "platform/os.h"
#include "vision/image/contents.h"
#include "vision/model/choices.h"

namespace keel::cli {
namespace {

// The decoder takes over a second to start and to end, which it makes up over this much.
bool are_many_jpegs(const std::vector<Job>& jobs) {
  constexpr int64_t kBytesPerCore = 64 << 20;
  int64_t bytes_left = kBytesPerCore * core::os::available_cores();
  return std::ranges::any_of(jobs, [&](const Job& job) {
    const auto status =
        vision::has_jpeg_name(job.input) ? core::os::status_of(job.input) : std::nullopt;
    return status && (bytes_left -= status->bytes) <= 0;
  });
}

}  // namespace

std::optional<JpegDecoder> gpu_decoder_for(const std::vector<Job>& jobs, const Arguments& arguments,
                                           const vision::Pipeline& pipeline) {
  constexpr int kMostCores = 32;  // More can be as fast.
  const bool is_asked = arguments.decoder == "gpu";
  // Its memory is outside the budget, and its faults are this process's.
  const bool is_barred =
      arguments.options.contains("memory") || arguments.options.contains("isolate");
  if (is_asked && is_barred)
    throw vision::BadSetting("--decoder gpu cannot keep to --memory or --isolate");
  if (!is_asked && (arguments.decoder == "cpu" || is_barred ||
                    core::os::available_cores() > kMostCores || !are_many_jpegs(jobs)))
    return std::nullopt;

  // An engine that is to be calibrated on its first picture has no device yet.
  const auto given = arguments.options.find("device");
  const std::string device =
      parse(pipeline.statistics())
          .value("device", given != arguments.options.end() ? given->second : "cuda");
  const bool is_gpu = device.starts_with("cuda");
  if (!is_gpu && !is_asked) return std::nullopt;
  try {
    return JpegDecoder(device.starts_with("cuda:") ? std::atoi(&device[device.find(':') + 1]) : 0);
  } catch (const Error& error) {
    if (is_asked || (error.code() != KEEL_DEVICE_UNAVAILABLE && error.code() != KEEL_OUT_OF_MEMORY))
      throw;
    return std::nullopt;
  }
}

}  // namespace keel::cli
